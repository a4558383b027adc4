"""Every check of the project. Plain `nox` runs the quick ones; `nox --list` describes them all."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import nox
from packaging.requirements import Requirement

nox.needs_version = ">=2025.5"
nox.options.default_venv_backend = "uv|virtualenv"
os.environ["UV_COMPILE_BYTECODE"] = "1"  # as pip does: many tests start a Python of their own

ROOT = nox.project.load_toml("pyproject.toml")
PACKAGES = {path.parent.name: nox.project.load_toml(path) for path in sorted(Path("packages").glob("*/pyproject.toml"))}
FOLDERS = {config["project"]["name"]: folder for folder, config in PACKAGES.items()}
EXAMPLES_NEED_SIBLINGS = {"insight"}  # its examples are the collector's, whose needs are an extra


@nox.session(reuse_venv=True)
def lint(session: nox.Session) -> None:
    """Check style and formatting."""
    session.install(*group(ROOT, "lint"))
    session.run("ruff", "check")
    session.run("ruff", "format", "--check")


@nox.session(reuse_venv=True)
def types(session: nox.Session) -> None:
    """Check the type annotations of every package's source."""
    libraries = [need for folder in PACKAGES for need in needs(folder) if Requirement(need).name not in FOLDERS]
    session.install(*group(ROOT, "types"), *libraries)
    session.run("mypy")


@nox.session
@nox.parametrize("folder", list(PACKAGES), ids=list(PACKAGES))
def package(session: nox.Session, folder: str) -> None:
    """Test one package and its docstring examples, with only what it declares installed."""
    install(session, [folder])
    pytest(session, f"packages/{folder}/tests", *examples_of({folder} - EXAMPLES_NEED_SIBLINGS))


@nox.session
def together(session: nox.Session) -> None:
    """Run the tests that cross packages."""
    install(session, list(PACKAGES))
    session.install(*group(ROOT, "editors"), *group(ROOT, "examples"))
    done = examples_of(PACKAGES.keys() - EXAMPLES_NEED_SIBLINGS)
    pytest(session, "tests", *(f"--deselect={test}" for test in done))


@nox.session
def docs(session: nox.Session) -> None:
    """Build the site, with the API reference and the coverage table, in build/site."""
    session.install(*(wheel(session, folder) for folder in PACKAGES), *group(ROOT, "docs"))
    session.run("mkdocs", "build")


@nox.session(default=False)
def slow(session: nox.Session) -> None:
    """Run the tests marked slow, which include every documented way to install."""
    install(session, list(PACKAGES))
    session.install("huggingface_hub", *group(ROOT, "examples"))  # for the pretrained examples
    pytest(session, "-m", "slow")


@nox.session(default=False)
def libraries(session: nox.Session) -> None:
    """Run libraries that were written for MindSpore. Arguments after `--` go to tools/libraries."""
    session.install("pip", *(wheel(session, folder) for folder in PACKAGES))
    session.run("python", "tools/libraries", *session.posargs)


@nox.session(default=False)
def sanitize(session: nox.Session) -> None:
    """Test the C++ kernels under GCC's address and undefined-behaviour sanitizers."""
    session.env["CXX"] = "g++"
    sanitized = build_wheel(session, "core", Path("build/sanitize"), "-Ccmake.define.SPORO_SANITIZE=ON")
    session.install(sanitized, *test_libraries(["core"]))
    # Python itself is not instrumented, so the runtime must be loaded first, and with it the library whose
    # exceptions it intercepts.
    runtimes = [compiler_file(name) for name in ("libasan.so", "libstdc++.so")]
    session.env["LD_PRELOAD"] = " ".join(runtimes)
    # The runtime also intercepts dlopen, after which NVRTC no longer finds the library that lies beside it.
    beside_nvrtc = Path(session.virtualenv.location).glob("lib/*/site-packages/nvidia/*/lib")
    session.env["LD_LIBRARY_PATH"] = os.pathsep.join(
        filter(None, [*map(str, beside_nvrtc), os.getenv("LD_LIBRARY_PATH")])
    )
    session.env["ASAN_OPTIONS"] = "detect_leaks=0:allocator_may_return_null=1"  # CPython frees little at exit
    session.env["UBSAN_OPTIONS"] = "halt_on_error=1:print_stacktrace=1"
    pytest(session, "packages/core/tests/kernels", "--capture=sys")  # a report on the real stderr outlives a crash


@nox.session(default=False, venv_backend="none")
def full(session: nox.Session) -> None:
    """Run the default sessions, the slow tests, the libraries, the sanitizers and the check of a GPU machine."""
    for name in (
        "lint",
        "types",
        *(f"package({folder})" for folder in PACKAGES),
        "together",
        "docs",
        "slow",
        "libraries",
        "sanitize",
        "gpu_check",
    ):
        session.notify(name)


@nox.session(default=False)
def bench(session: nox.Session) -> None:
    """Time sporo beside its peers. Arguments after `--` go to tools/bench."""
    # The table of every op imports the op tests.
    libraries = [need for need in test_libraries(["core", "nn"]) if not need.startswith(("cupy", "nvidia"))]
    libraries += cuda_libraries() if "gpu" in session.posargs else []
    session.install(
        *(wheel(session, folder) for folder in PACKAGES), *libraries, "huggingface_hub", "tokenizers", "gguf"
    )
    session.run("python", "tools/bench", *session.posargs)


@nox.session(default=False)
def gpu(session: nox.Session) -> None:
    """Run the tests of the CUDA rig on a real GPU, with the real libraries."""
    libraries = [need for need in test_libraries(list(PACKAGES)) if not need.startswith(("cupy", "nvidia"))]
    session.install(*(wheel(session, folder) for folder in PACKAGES), *libraries, *cuda_libraries())
    session.env["SPORO_REAL_GPU"] = "1"
    pytest(session, "-m", "gpu")


@nox.session(default=False)
def gpu_check(session: nox.Session) -> None:
    """Run tools/gpu_check.py on the rig, with only what docs/gpu.md asks of a machine that has no network."""
    tools = "cmake", "ninja", "pybind11", "pytest", "hypothesis", "safetensors"
    session.install(*tools, *needs("core"), *group(PACKAGES["core"], "test"))
    session.run("python", "tools/gpu_check.py", "--rig", "-k", "LeNet or test_attention or one_rank")


@nox.session(default=False, venv_backend="venv", reuse_venv=True)
def dev(session: nox.Session) -> None:
    """Make an editable set-up in .nox/dev, where importing sporo rebuilds the C++ files that changed."""
    tools = [tool for name in ("build", "lint", "types", "editors") for tool in group(ROOT, name)]
    session.install(*tools, *test_libraries(list(PACKAGES)))
    rebuild = ["-Ceditable.rebuild=true", "-Ceditable.verbose=false", f"-Cbuild-dir={Path('build/dev').resolve()}"]
    session.install("--no-build-isolation", *rebuild, *(f"--editable=packages/{folder}" for folder in PACKAGES))
    link_typings()
    session.log("Start with: source .nox/dev/bin/activate")


def group(config: dict, name: str) -> tuple[str, ...]:
    return nox.project.dependency_groups(config, name) if name in config.get("dependency-groups", {}) else ()


def examples_of(folders: set[str]) -> list[str]:
    return [f"tests/test_docstrings.py::test_docstring_examples[{folder}]" for folder in sorted(folders)]


def needs(folder: str) -> list[str]:
    return PACKAGES[folder]["project"].get("dependencies", [])


def cuda_libraries() -> list[str]:
    """What the packages' extras bring for the driver's CUDA version."""
    banner = (
        subprocess.run(["nvidia-smi"], capture_output=True, text=True, check=False).stdout
        if shutil.which("nvidia-smi")
        else ""
    )
    extra = "cuda12" if re.search(r"CUDA.*Version: 12\.", banner) else "cuda13"
    extras = [config["project"].get("optional-dependencies", {}).get(extra, []) for config in PACKAGES.values()]
    return [need for each in extras for need in each if Requirement(need).name not in FOLDERS]


def with_siblings(folder: str) -> set[str]:
    """A package and those of this repository that it depends on."""
    names = (Requirement(need).name for need in needs(folder))
    return {folder}.union(*(with_siblings(FOLDERS[name]) for name in names if name in FOLDERS))


def test_libraries(folders: list[str]) -> list[str]:
    return [
        library for config in (ROOT, *(PACKAGES[folder] for folder in folders)) for library in group(config, "test")
    ]


def install(session: nox.Session, folders: list[str]) -> None:
    """Install packages for testing. Siblings are given as files, so that no index is asked for their names."""
    needed = set().union(*map(with_siblings, folders))
    session.install(*(wheel(session, folder) for folder in sorted(needed)), *test_libraries(folders))


_wheels: dict[str, Path] = {}


def wheel(session: nox.Session, folder: str) -> Path:
    """A package's wheel, built once for each run of nox."""
    if folder not in _wheels:
        _wheels[folder] = build_wheel(session, folder, Path("build/wheels", folder))
    return _wheels[folder]


def build_wheel(session: nox.Session, folder: str, destination: Path, *options: str) -> Path:
    shutil.rmtree(destination, ignore_errors=True)
    if session.venv_backend == "uv":
        command = ["uv", "build", "--wheel", "--out-dir"]
    else:
        command = ["python", "-m", "pip", "wheel", "--no-deps", "--wheel-dir"]
    session.run(*command, destination, *options, f"./packages/{folder}", silent=True)
    return next(destination.glob("*.whl"))


def pytest(session: nox.Session, *arguments: str) -> None:
    session.run("pytest", "--quiet", "--numprocesses=2", "--timeout=900", *arguments, *session.posargs)


def compiler_file(name: str) -> str:
    return subprocess.check_output(["g++", f"-print-file-name={name}"], text=True).strip()


def link_typings() -> None:
    """Show pyright the packages as one `sporo`, which it cannot assemble from an editable install."""
    merged = Path("typings/sporo")
    shutil.rmtree(merged, ignore_errors=True)
    merged.mkdir(parents=True)
    for entry in Path("packages").glob("*/src/sporo/*"):
        if entry.name != "__pycache__":
            (merged / entry.name).symlink_to(entry.resolve())
