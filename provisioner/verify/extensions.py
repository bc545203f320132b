"""Checks that the CUDA extensions which were compiled for an environment have code for its GPUs."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from urllib.parse import unquote, urlsplit

from provisioner.core.causes import Cause
from provisioner.core.findings import Check, error, judged, warning
from provisioner.envs import inventory, local_sources
from provisioner.envs.inventory import Package, direct_url
from provisioner.stack.rules import device_code
from provisioner.target.host import Host
from provisioner.verify import elf

_FOR_THAT_GPU = "Create the environment again for that GPU."


def check_extensions(
    prefix: Path, project: Path | None, packages: Sequence[str], hosts: Sequence[Host]
) -> Check:
    """Each of `packages` is a distribution, or a folder of the project."""
    installed = inventory.installed(prefix)
    findings, total = [], 0
    for name in packages:
        folder = project / name if project else None
        package = installed.get(name) or (_installed_from(folder, installed.values()) if folder else None)
        paths = [package.base / file.path for file in package.files()] if package else []
        libraries = [path for path in paths if path.name.endswith(".so")]
        if folder and not libraries and local_sources.read(prefix) is None:
            libraries = sorted(_built_in(folder, prefix))
        codes = {path.name: code for path in libraries if (code := elf.device_code(path))}
        total += len(codes)
        if not codes:
            subject = "The project" if name == "." else name
            message = f"{subject} was built without CUDA code, though it has some."
            remedy = "If its build needs a switch, set that with --env."
            findings.append(warning(Cause.CPU_ONLY_BUILD, message, remedy))
        findings += [
            error(cause, f"{file} has no code for the {gpu.name}.", _FOR_THAT_GPU)
            for file, code in codes.items()
            for host in hosts
            for gpu in host.gpus
            if (cause := device_code.miss(code, gpu.compute_capability, jit=True))
        ]
    if not total:
        return Check("extensions", "skip", "no CUDA code was compiled", tuple(findings))
    return judged("extensions", findings, f"{total} compiled for every target GPU")


def _installed_from(folder: Path, packages: Iterable[Package]) -> Package | None:
    for package in packages:
        if (origin := direct_url(package)) and Path(unquote(urlsplit(origin.url).path)) == folder.resolve():
            return package
    return None


def _built_in(folder: Path, prefix: Path) -> Iterator[Path]:
    """Yields the modules for this Python that were compiled into the project's folder.

    A file whose name has no Python tag counts if it is newer than the environment.
    """
    pythons = (site.parent.name.removeprefix("python") for site in inventory.site_packages(prefix))
    tag = f".cpython-{next(pythons, '').replace('.', '')}"
    for path in folder.rglob("*.so"):
        if "site-packages" in path.relative_to(folder).parts or not path.is_file():
            continue  # The project may hold an environment of its own.
        if tag in path.name or (
            ".cpython-" not in path.name and path.stat().st_mtime > (prefix / "conda-meta").stat().st_mtime
        ):
            yield path
