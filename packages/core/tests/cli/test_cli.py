"""The `sporo` command. `sporo run` is compared with plain Python."""

import os
import signal
import subprocess
import sys
import textwrap

import numpy as np
import pytest

import sporo
from sporo import _native

RUN = ("-m", "sporo", "run")


@pytest.fixture
def python(tmp_path):
    """Runs Python in an empty folder, after writing the given files there. Its `library` folder is on PYTHONPATH."""

    def run(*arguments, files=None, stdin=""):
        for name, text in (files or {}).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(textwrap.dedent(text), encoding="utf-8")
        search_path = os.pathsep.join(filter(None, [str(tmp_path / "library"), os.environ.get("PYTHONPATH")]))
        done = subprocess.run(
            [sys.executable, *arguments],
            cwd=tmp_path,
            env=os.environ | {"PYTHONPATH": search_path},
            input=stdin,
            capture_output=True,
            text=True,
            timeout=120,
            check=False,
        )
        return done.returncode, done.stdout, done.stderr

    return run


SHOW_STATE = "import sys; print(__name__, sys.argv, sys.path, input())"


@pytest.mark.parametrize(
    ("arguments", "source", "status"),
    [
        (["app/main.py", "--help", "-m", "two words", "--", ""], SHOW_STATE, 0),
        (["-u", "-m", "app.main", "-h"], SHOW_STATE, 0),
        (["app/main.py"], "raise SystemExit(7)", 7),
        (["app/main.py"], "def fail():\n    raise ValueError('no')\nfail()", 1),
        (["app/main.py"], "def broken(:", 1),
        (["app/main.py"], "import os, signal; os.kill(os.getpid(), signal.SIGTERM)", -signal.SIGTERM),
        (["absent.py"], "", 2),
    ],
    ids=["script", "module", "exit", "traceback", "syntax", "signal", "absent"],
)
def test_run_behaves_like_python(python, arguments, source, status):
    expected = python(*arguments, files={"app/main.py": source}, stdin="typed\n")
    assert expected[0] == status
    assert python(*RUN, *arguments, stdin="typed\n") == expected


def test_mindspore_is_sporo_even_beside_another_mindspore(python):
    script = """
        import sys
        import mindspore.common.dtype, mindspore.common.initializer, mindspore.common.tensor, mindspore.ops.functional
        from mindspore.common.tensor import Tensor
        import sporo

        aliases = [name for name in sys.modules if name.startswith("mindspore")]
        assert len(aliases) == 7 and Tensor is sporo.Tensor
        for name in aliases:
            real = name.replace("mindspore", "sporo")
            assert sys.modules[name] is sys.modules[real] and sys.modules[name].__spec__.name == real, name
        try:
            import mindspore.only_upstream
        except ModuleNotFoundError as error:
            print(error.name)
    """
    files = {"main.py": script, "library/mindspore/__init__.py": "", "library/mindspore/only_upstream.py": ""}
    assert python(*RUN, "main.py", files=files) == (0, "mindspore.only_upstream\n", "")


def test_importing_sporo_leaves_mindspore_alone(python):
    files = {"library/mindspore/__init__.py": "print('upstream')"}
    assert python("-c", "import sporo, mindspore", files=files) == (0, "upstream\n", "")


def test_children_get_the_alias_and_the_scripts_classes(python):
    script = """
        import multiprocessing, subprocess, sys

        class Job:
            def run(self):
                import mindspore
                return mindspore.__name__

        if __name__ == "__main__":
            for method in ("fork", "spawn", "forkserver"):
                with multiprocessing.get_context(method).Pool(1) as pool:
                    print(pool.apply(Job().run), flush=True)
            subprocess.run([sys.executable, "-c", "import mindspore; print(mindspore.__name__)"], check=True)
    """
    assert python(*RUN, "main.py", files={"main.py": script}) == (0, "sporo\n" * 4, "")


def test_the_users_sitecustomize_still_runs(python):
    files = {"library/sitecustomize.py": "import sys; sys.visits = getattr(sys, 'visits', 0) + 1; OWNER = 'user'"}
    code = "import sys, sitecustomize, mindspore; print(sys.visits, sitecustomize.OWNER, mindspore.__name__)"
    assert python(*RUN, "-c", code, files=files) == (0, "1 user sporo\n", "")
    assert python(*RUN, *RUN, "-c", code) == (0, "1 user sporo\n", "")


@pytest.mark.parametrize("arguments", [[], ["run"], ["run", "-u"], ["run", "-I", "main.py"], ["info", "extra"]])
def test_bad_usage_is_refused(python, arguments):
    status, _, error = python("-m", "sporo", *arguments)
    assert status == 2
    assert error.startswith("usage: sporo")


def test_info_describes_the_machine(python):
    status, output, _ = python("-m", "sporo", "info")
    assert status == 0
    for fact in (sporo.__version__, np.__version__, _native.instruction_sets()[0], "threads", "CPU", "passed"):
        assert fact in output


def test_run_check_fails_on_a_wrong_result(monkeypatch):
    monkeypatch.setattr("sporo._context.diagnostics.jit", lambda function: lambda weight, x: function(weight, x + 1))
    with pytest.raises(RuntimeError, match="NumPy gives"):
        sporo.run_check()
