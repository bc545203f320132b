"""Compares a PyTorch environment that is kept as an image with the same one as a folder. Prints a table.

Needs strace, and a machine that can mount an image. The page cache is made cold by asking the kernel to drop
the environment's own files, which needs no root.
"""

import argparse
import os
import re
import statistics
import subprocess
import tempfile
from pathlib import Path

from bench import PROVISION, WORKLOADS, Work, disk, once, quietly

KINDS = {"folder": "--no-image", "image": "--image"}
IMPORT = ["python", "-c", "import torch"]


def files_in(folder: Path) -> list[Path]:
    return [Path(top, name) for top, folders, names in os.walk(folder) for name in (*folders, *names)]


def evict(folder: Path) -> None:
    for path in files_in(folder):
        if path.is_file() and not path.is_symlink():
            with path.open("rb") as stream:
                os.fsync(stream.fileno())
                os.posix_fadvise(stream.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def calls(kind: str, home: Path, trace: Path) -> tuple[int, int]:
    """How many system calls of the import go to the home's file system: the reads, and all the others."""
    quietly(
        "strace", "-fy", "-s0", "-e", "trace=%file,%desc", "-o", trace, PROVISION, "run", kind, "--", *IMPORT
    )
    # What lies below an image's prefix is answered by squashfuse, whose own calls are in the trace.
    mounted = re.escape(f"/generations/{kind}/") + r"image-\d+[/>\"]"
    shared = re.compile(f"{re.escape(str(home))}(?!{mounted})")
    names = [
        found[1]
        for line in trace.read_text(errors="replace").splitlines()
        if (found := re.match(r"\d+ +(\w+)\(", line)) and shared.search(line)
    ]
    reads = sum(name in ("read", "pread64") for name in names)
    return reads, len(names) - reads


def row(label: str, values: list[object]) -> None:
    print(f"| {label} | {' | '.join(map(str, values))} |", flush=True)


def timed(label: str, works: list[Work], runs: int, folder: Path) -> None:
    rounds = [[once(work, folder) for work in works] for _ in range(runs + 1)][1:]
    if failure := next((timing.failure for timings in rounds for timing in timings if timing.failure), ""):
        raise SystemExit(failure)
    row(label, [f"{statistics.median(t.seconds for t in each):.2f} s" for each in zip(*rounds, strict=True)])


def measure(scratch: Path, runs: int) -> None:
    home, (requirement, target) = scratch / "home", WORKLOADS["torch"]
    os.environ |= {"PROVISION_HOME": str(home), "PROVISION_SOURCES": "pypi,conda-forge"}
    os.environ.setdefault("PROVISION_CACHE", str(scratch / "cache"))
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    (project := scratch / "project").mkdir()
    (project / "requirements.txt").write_text(requirement)
    folders = {kind: home / "generations" / kind for kind in KINDS}
    create = {
        kind: [PROVISION, "create", kind, "--project", project, *target, option]
        for kind, option in KINDS.items()
    }
    print("| | Folder | Image |\n|---|---|---|")
    for kind in KINDS:
        quietly(*create[kind])
        quietly(PROVISION, "run", kind, "--", *IMPORT)  # A folder gets its bytecode from the first import.
    row("Files and folders in the home", [f"{len(files_in(each)):,}" for each in folders.values()])
    row("Size", [f"{disk(each) / 1e6:,.0f} MB" for each in folders.values()])
    reads, others = zip(*(calls(kind, home, scratch / "trace") for kind in KINDS), strict=True)
    row("`import torch`: reads from the home", [f"{each:,}" for each in reads])
    row("`import torch`: other calls to the home", [f"{each:,}" for each in others])
    if not runs:
        return

    def running(*command: str, cold: bool = False) -> list[Work]:
        return [
            Work(kind, [[PROVISION, "run", kind, "--", *command]], lambda k=kind: cold and evict(folders[k]))
            for kind in KINDS
        ]

    timed("`run -- true`", running("true"), 3 * runs, scratch)
    timed("`import torch`, warm page cache", running(*IMPORT), runs, scratch)
    timed("`import torch`, cold page cache", running(*IMPORT, cold=True), runs, scratch)
    building = [
        Work(
            kind, [create[kind]], lambda k=kind: subprocess.run([PROVISION, "remove", k], capture_output=True)
        )
        for kind in KINDS
    ]
    timed("`create`, warm package cache", building, 1, scratch)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=5, help="With 0, only count, and time nothing.")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="provision-bench-") as name:
        measure(Path(name).resolve(), options.runs)
