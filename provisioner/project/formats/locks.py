"""Reads the lock files of uv, Poetry and Pipenv.

Their pins become preferences, and their git commits pin the project's git requirements.
"""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from provisioner.core.versions import canonical
from provisioner.project.collector import Collector, Malformed
from provisioner.project.formats import markers
from provisioner.project.formats.document import Node
from provisioner.project.formats.pip_spec import parse_requirement
from provisioner.project.formats.toml_document import load_toml
from provisioner.project.formats.yaml_document import load_yaml
from provisioner.project.model import Origin, PipRequirement

_GIT = re.compile(r"(git\+\w+://[^/]*/[^@#]*)(?:@([^#]*))?(#.*)?")


class _Locked(NamedTuple):
    name: str
    origin: Origin
    version: str = ""
    markers: tuple[str, ...] = ()
    repository: str = ""
    commit: str = ""


def read_lock(collector: Collector, path: Path) -> None:
    collector.files.append(path)
    by_name: dict[str, list[_Locked]] = {}
    for locked in _READERS[path.name.lower()](collector, path):
        by_name.setdefault(canonical(locked.name), []).append(locked)
    for forks in by_name.values():
        try:
            collector.constraints += _pins([fork for fork in forks if fork.version])
        except Malformed as failure:
            collector.problem(forks[0].origin, str(failure), "Regenerate the lock, or delete it.")
    collector.requirements = [
        _at_commit(found, by_name.get(found.name, [])) for found in collector.requirements
    ]


def _uv(collector: Collector, path: Path) -> Iterator[_Locked]:
    for package in load_toml(collector, path)["package"].items():
        name, source = package["name"], package["source"]
        if source["registry"]:
            forks = tuple(package["resolution-markers"].texts())
            yield _Locked(name.text(), name.origin, package["version"].text(), forks)
        elif source["git"]:
            url, _, commit = source["git"].text().partition("#")
            yield _Locked(name.text(), name.origin, repository=url.partition("?")[0], commit=commit)


def _poetry(collector: Collector, path: Path) -> Iterator[_Locked]:
    for package in load_toml(collector, path)["package"].items():
        name, source = package["name"], package["source"]
        if source["type"].text() == "git":
            commit = source["resolved_reference"].text() or source["reference"].text()
            yield _Locked(name.text(), name.origin, repository=source["url"].text(), commit=commit)
        elif source["type"].text() in ("", "legacy"):
            yield _Locked(
                name.text(), name.origin, package["version"].text(), _poetry_markers(package["markers"])
            )


def _poetry_markers(node: Node) -> tuple[str, ...]:
    return (
        tuple(marker.text() for _, marker in node.entries())
        if isinstance(node.value, dict)
        else tuple(node.texts())
    )


def _pipenv(collector: Collector, path: Path) -> Iterator[_Locked]:
    for section, packages in load_yaml(collector, path, "JSON").entries():
        for name, package in packages.entries() if section != "_meta" else ():
            version = package["version"].text().lstrip("=")
            yield _Locked(name, package.origin, version, (), package["git"].text(), package["ref"].text())


_READERS = {"uv.lock": _uv, "poetry.lock": _poetry, "pipfile.lock": _pipenv}


def _pins(forks: list[_Locked]) -> list[PipRequirement]:
    def pin(fork: _Locked, version: str, marker: str = "") -> PipRequirement:
        found = parse_requirement(f"{fork.name}=={version}", fork.origin)
        return replace(found, marker=marker, firm=False)

    if len({fork.version for fork in forks}) == 1:
        return [pin(forks[0], forks[0].version)]
    conditions = [marker for fork in forks for marker in set(fork.markers)]
    apart = all(fork.markers for fork in forks) and len(set(conditions)) == len(conditions)
    if apart and not any(re.search(r"\bextra\b", marker) for marker in conditions):
        on_linux = [
            (fork, [m for m in map(markers.checked, fork.markers) if markers.fits_linux(m)]) for fork in forks
        ]
        return [pin(fork, fork.version, markers.any_of(*fitting)) for fork, fitting in on_linux if fitting]
    # The lock has several versions and no markers to choose between them. Keep a pin only if they are all
    # builds of one release.
    releases = {fork.version.partition("+")[0] for fork in forks}
    return [pin(forks[0], releases.pop())] if len(releases) == 1 else []


def _at_commit(requirement: PipRequirement, forks: list[_Locked]) -> PipRequirement:
    url = _GIT.fullmatch(requirement.url)
    if not url or re.fullmatch(r"[0-9a-f]{40}", url[2] or ""):
        return requirement
    commits = {fork.commit for fork in forks if _repository(fork.repository) == _repository(url[1])}
    if len(commits) != 1 or not re.fullmatch(r"[0-9a-f]{40,64}", commit := commits.pop()):
        return requirement
    return replace(requirement, url=f"{url[1]}@{commit}{url[3] or ''}")


def _repository(url: str) -> str:
    place = re.sub(r"^(?:[\w+]+://)?(?:[^/@]*@)?", "", url.lower()).replace(":", "/")
    return place.rstrip("/").removesuffix(".git")
