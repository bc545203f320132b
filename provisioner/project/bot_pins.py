"""The pins that a bot raised, such as Dependabot."""

import re
from collections.abc import Sequence

from msgspec.structs import replace

from provisioner.catalog.catalog import Catalog
from provisioner.core import versions
from provisioner.project.model import Project
from provisioner.tools import git

_PIN = re.compile(r"""(?m)(?:^|["'\s])([A-Za-z][\w.-]*)(?:\[[\w,. -]*\])?\s*==\s*(\d[\w.!]*)""")


def authors_versions(project: Project, names: Sequence[str]) -> dict[str, str]:
    """For those of these packages whose pin a bot wrote, the version that a person had pinned before."""
    found = {}
    for pin in (r for r in project.requirements if r.name in names and r.firm):
        version = now = versions.exact(pin.specifier)
        for before, after in git.edits_by_bots(project.root / pin.origin.file) if now else ():
            if _pinned(after, pin.name) == version:
                version = _pinned(before, pin.name) or version
        if version and version != now:
            found[pin.name] = version
    return found


def with_lone_raises_freed(project: Project, catalog: Catalog) -> Project:
    """A bot raises torch, and leaves the torchvision that needs the old one. Its pin then gives way."""
    pins = [r for r in project.requirements if r.firm and versions.exact(r.specifier)]
    freed: set[str] = set()
    for table in catalog.frameworks.values():
        family = {r.name for r in pins if r.name in (table.reported, table.core, *table.companions)}
        raised = set(authors_versions(project, list(family))) if len(family) > 1 else family
        freed |= raised if raised != family else set()
    requirements = (replace(r, firm=False) if r.name in freed else r for r in project.requirements)
    return replace(project, requirements=tuple(requirements)) if freed else project


def _pinned(text: str, name: str) -> str | None:
    return next((version for each, version in _PIN.findall(text) if versions.canonical(each) == name), None)
