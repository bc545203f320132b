"""The variables under which an extension is compiled."""

import contextlib
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from provisioner.catalog.extensions import compilers
from provisioner.tools import process

_JOBS = ("MAX_JOBS", "CMAKE_BUILD_PARALLEL_LEVEL")


@contextlib.contextmanager
def environment(packages: Iterable[str], environ: Mapping[str, str]) -> Iterator[dict[str, str]]:
    """The variables for one build, which also force setuptools to compile everything again.

    uv builds a source in the same folder each time, so setuptools would reuse another stack's module.
    """
    with process.scratch() as folder:
        (forced := folder / "forced.cfg").write_text("[build_ext]\nforce = 1\n[build_py]\nforce = 1\n")
        yield {"DIST_EXTRA_CONFIG": str(forced)} | variables(
            packages, environ, usable_memory(), usable_cores()
        )


def variables(packages: Iterable[str], environ: Mapping[str, str], memory: int, cores: int) -> dict[str, str]:
    """Sets the number of jobs to what fits in `memory` bytes and `cores`, unless the user has set it."""
    builds = [compilers().builds[name] for name in packages if name in compilers().builds]
    each = max((build.gigabytes for build in builds), default=compilers().job_gigabytes) << 30
    own = {name: value for build in builds for name, value in build.variables.items()}
    jobs = environ.get(_JOBS[0]) or str(max(1, min(cores, memory // each)))
    return dict.fromkeys(_JOBS, jobs) | own | dict(environ)


def usable_cores() -> int:
    return len(os.sched_getaffinity(0))


def usable_memory(root: Path = Path("/")) -> int:
    """The available memory in bytes, or the control group's limit in a Slurm job or a container if lower."""
    available = re.search(r"MemAvailable:\s+(\d+)", (root / "proc/meminfo").read_text())
    return min([int(available[1]) << 10 if available else 0, *_limits(root)])


def _limits(root: Path) -> Iterator[int]:
    listing = root / "proc/self/cgroup"
    groups = re.findall(r"(?m)^\d+:(memory|):/(.*)", listing.read_text()) if listing.exists() else []
    for controller, group in groups:
        name = "memory.limit_in_bytes" if controller else "memory.max"
        for folder in (Path(group), *Path(group).parents):
            path = root / "sys/fs/cgroup" / controller / folder / name
            if os.access(path, os.R_OK) and (limit := path.read_text().strip()).isdecimal():
                yield int(limit)
