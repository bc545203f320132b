"""The pip layer as a requirements file, and as pylock.toml (PEP 751)."""

import re
import urllib.parse
from typing import Any

from msgspec.structs import replace
from packaging.markers import Marker
from packaging.pylock import Package, PackageArchive, PackageSdist, PackageVcs, PackageWheel, Pylock
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from provisioner.core import files, versions
from provisioner.core.findings import Finding, info, warning
from provisioner.core.render import render
from provisioner.exports import limits
from provisioner.exports.model import Document, Source
from provisioner.lock.model import PipPackage


def requirements(source: Source) -> Document:
    notes = _notes(source)
    text = render("export-requirements.txt", source=source, notes=notes, lines=pip_lines(source))
    return Document(text, notes)


def pylock(source: Source) -> Document:
    notes, plan, packages = _notes(source, expands=False), source.stack.entry.plan, source.stack.pip
    lock = Pylock(
        lock_version=Version("1.0"),
        created_by="provision",
        requires_python=SpecifierSet(f"=={plan.python}.*"),
        environments=[Marker(f"sys_platform == 'linux' and platform_machine == '{plan.hosts[0].arch}'")],
        packages=list(map(_entry, packages, source.addresses.pip_files(packages))),
    )
    body = files.to_toml(dict(lock.to_dict()))
    return Document(render("export-pylock.toml", source=source, notes=notes, body=body), notes)


def pip_lines(source: Source) -> list[str]:
    """The lines of a requirements file that one run of pip can install.

    If any line has --hash, pip refuses git repositories. So a stack that has one puts its hashes in URLs.
    """
    packages, options = source.stack.pip, source.addresses.pip_options()
    if all(package.sha256 for package in packages):
        made = list(filter(source.addresses.needs_url, packages))
        urls = dict(zip(made, source.addresses.pip_files(made), strict=True)) if made else {}
        located = (replace(package, url=urls.get(package, package.url)) for package in packages)
        return [*options, *(f"{p.requirement} --hash=sha256:{p.sha256}" for p in located)]
    return [*options, *map(_by_url, packages, source.addresses.pip_files(packages))]


def _by_url(package: PipPackage, url: str) -> str:
    if not package.sha256:
        return f"{package.name} @ {url}"
    address, _, fragment = url.partition("#")
    return f"{package.name} @ {address}#sha256={package.sha256}{fragment and f'&{fragment}'}"


def _entry(package: PipPackage, url: str) -> Package:
    address, _, fragment = url.partition("#")
    place = re.search(r"subdirectory=([^&]+)", fragment)
    name, inside = canonicalize_name(package.name), place[1] if place else None
    if address.startswith("git+"):
        repository, _, commit = address.removeprefix("git+").rpartition("@")
        vcs = PackageVcs(type="git", url=repository, commit_id=commit, subdirectory=inside)
        return Package(name=name, vcs=vcs)
    version = versions.parsed(package.version) if package.version else None
    hashes = {"sha256": package.sha256}
    file: dict[str, Any] = {"url": address, "size": package.size or None, "hashes": hashes}
    if package.url:
        return Package(name=name, version=version, archive=PackageArchive(**file, subdirectory=inside))
    file["name"] = urllib.parse.unquote(package.file)
    if package.file.endswith(".whl"):
        version = versions.parsed(package.named_version)
        return Package(name=name, version=version, wheels=[PackageWheel(**file)])
    return Package(name=name, version=version, sdist=PackageSdist(**file))


def _notes(source: Source, *, expands: bool = True) -> tuple[Finding, ...]:
    entry, whole = source.stack.entry, "The formats conda-lock and environment carry it."
    in_pip = {package.name for package in source.stack.pip}
    python = f"This holds the pip layer only, for Python {entry.plan.python} on {entry.plan.hosts[0].arch}."
    if from_conda := ", ".join(name for name in (*entry.direct, *entry.listed) if name not in in_pip):
        notes = [warning(limits.CAUSE, f"{python} The conda layer has {from_conda}.", whole)]
    else:
        notes = [info(limits.CAUSE, python)]
    if entry.plan.accelerator == "cuda":
        message = "The activation is not included, so another CUDA on the search paths may outrank this one."
        notes.append(warning(limits.CAUSE, message, whole))
    if names := ", ".join(entry.mending_variables | entry.variables | source.lock.overrides.variables):
        notes.append(warning(limits.CAUSE, f"The activation's variables are not included: {names}.", whole))
    return (*notes, *limits.of_packages(source, expands=expands))
