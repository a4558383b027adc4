"""Run libraries that were written for MindSpore on sporo: `python tools/libraries [name ...] [-- its arguments]`.

Each file of `programs` checks its own results, and its name starts with its library's. For each library there is also
`<library>_names`, which asks `sporo check` what is missing. The files of `speed` run only if they are named.
A library installs into a folder of its own under build/libraries, so this Python stays as it is. It needs the network.
"""

import argparse
import os
import re
import shlex
import subprocess
import sys
import time
from importlib.machinery import PathFinder
from pathlib import Path

# What to install without its dependencies, one of which is MindSpore, and what to install with them.
LIBRARIES = {
    "mindaudio": ("mindaudio==0.3.0", "scipy pyyaml tqdm sentencepiece wget mir_eval six Levenshtein"),
    "mindcv": ("mindcv==0.3.0", "tqdm pyyaml"),
    "mindflow": ("mindflow_gpu==0.2.0", "scipy matplotlib easydict sympy pyyaml"),
    "mindocr": (
        "mindocr==0.5.0",
        """numpy<2 ml-dtypes opencv-python-headless<4.12 addict editdistance huggingface_hub<1 imgaug lanms-neo lmdb
        pyclipper pycocotools pyyaml rapidfuzz requests setuptools<80 scikit-image sentencepiece seqeval shapely
        tqdm""",
    ),
    "mindone": (
        "mindone==0.5.0 mindcv==0.3.0",
        "transformers==4.57.1 diffusers==0.35.2 omegaconf opencv-python-headless sentencepiece scipy trampoline",
    ),
    "mindyolo": ("mindyolo==0.5.0", "pyyaml opencv-python-headless pycocotools setuptools<80 tqdm"),
}
CHECKED_PARTS = {"mindone": ("transformers", "diffusers")}  # of any other library, all
# The findings of `sporo check` that may stay, as patterns.
EXEMPT = (
    r"kvcache_mgr\.py.*_inner_ops",  # Ascend's kernels for a cache of keys, behind an option that is off by default
    r"mindspore_adapter/paged_attention_",  # Ascend's kernels for paged attention
    r"device_context\.ascend",  # it counts Ascend chips, for a model that is spread over several
)

HERE = Path(__file__).parent
PROGRAMS = {path.stem: path for path in sorted(HERE.glob("programs/*.py"))}
BENCHMARKS = {path.stem: path for path in sorted(HERE.glob("speed/mind*.py"))}
DEFAULT = sorted([*PROGRAMS, *[f"{library}_names" for library in LIBRARIES]])
FOLDERS = HERE.parents[1] / "build" / "libraries"
SPORO = [sys.executable, "-m", "sporo"]


def install(library: str, folder: Path) -> bool:
    (alone, others), done = LIBRARIES[library], folder / "installed.txt"
    if done.exists() and done.read_text(encoding="utf-8") == alone + others:
        return True
    pip = [sys.executable, "-m", "pip", "install", "-qq", "--upgrade", "--no-compile", "--no-warn-conflicts"]
    for wanted in (f"--no-deps {alone}", others):
        if subprocess.run([*pip, "--target", folder, *shlex.split(wanted)], check=False).returncode:
            return False
    done.write_text(alone + others, encoding="utf-8")
    return True


def lacks_no_name(library: str, search_path: list[str]) -> bool:
    """Names that MindSpore 2.10 lacks too are the library's own mistakes."""
    if (spec := PathFinder.find_spec(library, search_path)) is None:
        print(f"{library} is not installed")
        return False
    parts = [Path(spec.origin).parent / part for part in CHECKED_PARTS.get(library, ("",))]
    done = subprocess.run([*SPORO, "check", *parts], stdout=subprocess.PIPE, text=True, check=False)
    *findings, total = done.stdout.splitlines() or [""]
    missing = [
        line for line in findings if not re.search("|".join([*EXEMPT, "A try catches this", r"MindSpore 2\.10"]), line)
    ]
    print(*missing, f"{total} Not exempt: {len(missing)}.", sep="\n")
    return total.startswith("Files read") and done.returncode in (0, 1) and not missing


def passes(name: str, installs: bool, arguments: list[str]) -> bool:
    library = name.partition("_")[0]
    folders, environment = [str(FOLDERS / library)] * installs, dict(os.environ)
    if installs and not install(library, FOLDERS / library):
        return False
    if name.endswith("_names"):
        return lacks_no_name(library, [*folders, *sys.path])
    environment["PYTHONPATH"] = os.pathsep.join(filter(None, [*folders, environment.get("PYTHONPATH")]))
    command = [*SPORO, "run", (PROGRAMS | BENCHMARKS)[name], *arguments]
    return not subprocess.run(command, env=environment, check=False).returncode


def main() -> None:
    parser = argparse.ArgumentParser("python tools/libraries", description=__doc__)
    parser.add_argument("names", nargs="*", help=f"by default all of: {', '.join(DEFAULT)}")
    parser.add_argument("--installed", action="store_true", help="this Python has the libraries already")
    end = [*sys.argv, "--"].index("--")
    options, known, failed = parser.parse_args(sys.argv[1:end]), [*DEFAULT, *BENCHMARKS], []
    if unknown := [name for name in options.names if name not in known]:
        parser.error(f"there is no program {unknown[0]!r}; there are {', '.join(known)}")
    for name in options.names or DEFAULT:
        print(f"== {name}", flush=True)
        start = time.perf_counter()
        failed += [] if passes(name, not options.installed, sys.argv[end + 1 :]) else [name]
        print(f"{name} {'failed' if name in failed else 'passed'} in {time.perf_counter() - start:.0f} s", flush=True)
    sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)


main()
