"""A project's inputs: the lines in which a lock records what the project's files asked for."""

import hashlib
import re
from collections.abc import Iterable, Iterator

from msgspec import Struct
from msgspec.structs import replace

from provisioner.core import sources, versions
from provisioner.core.redact import redact
from provisioner.lock.model import Lock, LockedStack
from provisioner.project.model import CondaRequirement, Origin, PipRequirement, Project, PythonRequirement
from provisioner.request import specs
from provisioner.request.model import applies

_PROSE = re.compile(r"(?i)(.*/)?(readme[^/]*|[^/]*dockerfile[^/]*|[^/]*\.(md|rst|markdown|sh))")
_COMPUTED = "the requirements computed by "
_KINDS = re.compile(r"(python|conda|constraint|override|hint|index|channel|variable|package) (?![@])")


class Input(Struct, frozen=True):
    line: str
    """The requirement without comments or addresses, as in "numpy<2" or "conda ffmpeg 6.*"."""
    wanted: tuple[PipRequirement | CondaRequirement | PythonRequirement, ...] = ()
    """The requirements to check a lock against. If there are none, as for an index, the line must match."""
    origin: Origin | None = None

    @property
    def is_prose(self) -> bool:
        return bool(self.origin and _PROSE.fullmatch(self.origin.file))


def of_project(project: Project) -> tuple[str, ...]:
    """The project's input lines. What only its docs say is left out, unless it has no dependency file."""
    return tuple(sorted({each.line for each in _counted(project)}))


def differences(lock: Lock, project: Project) -> tuple[set[str], set[str]]:
    """What the project asks for and the lock does not satisfy, and what it no longer asks for."""
    had, counted = set(lock.inputs), _counted(project)
    # An old lock has no digests of files, so it cannot tell changed docs from a newer provision that reads
    # more in them.
    if lock.files is None:
        counted = [] if project.inferred else [each for each in counted if _was_read_for(lock, project, each)]
    new = [each for each in counted if each.line not in had]
    unmet = {each.line for each in new if not _is_satisfied(each, lock)}
    hinted = (_requirement(each) for each in (*project.declared, *project.hints))
    subjects = {_subject(each.line) for each in (*_every(project), *hinted)}
    # Removing a bound never makes a lock stale.
    bounds = ("python ", "hint ", "constraint ", "its own lock ", _COMPUTED)
    gone = {line for line in had if _subject(line) not in subjects and not line.startswith(bounds)}
    return unmet, set() if lock.files is None and project.inferred else gone


def digest(*lines: str) -> str:
    return hashlib.sha256("\n".join(lines).encode(errors="replace")).hexdigest()


def _counted(project: Project) -> list[Input]:
    return [
        each
        for each in _every(project)
        if not each.is_prose or (project.inferred and not each.line.startswith("python "))
    ]


def _every(project: Project) -> Iterator[Input]:
    yield from (Input(f"python {each.specifier}", (each,), each.origin) for each in project.pythons)
    yield from map(_requirement, project.requirements)
    yield from map(_requirement, project.conda)
    yield from (_requirement(each, "constraint ") for each in project.constraints if each.firm)
    yield from (Input(_requirement(each, "override ").line) for each in project.overrides)
    for index in (each for each in project.indexes if "://" in each.url):
        yield Input(f"index {_short(index.url)}", origin=index.origin)
    yield from (Input(f"channel {_short(channel)}") for channel in project.channels)
    yield from (Input(f"variable {k}={redact(v, every_login=True)}") for k, v in project.variables)
    if pins := tuple(each for each in project.constraints if not each.firm):
        yield Input(f"its own lock {digest(*sorted(_requirement(pin).line for pin in pins))[:12]}", pins)
    if project.is_incomplete:  # Any edit of setup.py may change what it computes.
        version = project.digests.get(project.setup_script, "")[:12]
        yield Input(f"{_COMPUTED}{project.setup_script} {version}".strip())
    if project.installable:
        yield Input(f"package {project.name}".strip())


def _requirement(wanted: PipRequirement | CondaRequirement, kind: str = "") -> Input:
    if isinstance(wanted, CondaRequirement):
        text = "conda " + specs.conda_text(replace(wanted, channel=sources.channel_name(wanted.channel)))
    else:
        public = replace(wanted, url=f"url {_short(wanted.url)}") if wanted.url else wanted
        text = specs.pip_text(public) + (f"; {wanted.marker}" if wanted.marker else "")
    return Input(kind + text, (wanted,), wanted.origin)


def _short(address: str) -> str:
    return digest(redact(address, every_login=True))[:12]


def _subject(line: str) -> str:
    """The line without its bounds and its marker: "jax[cuda12]>=0.4" gives "jax[cuda12]"."""
    if line.startswith("conda "):
        return " ".join(line.split()[:2])
    return line if _KINDS.match(line) else re.split(r"[<>=!~;]", line)[0]


def _was_read_for(lock: Lock, project: Project, each: Input) -> bool:
    """Whether the release that wrote the lock would have read this input.

    The oldest locks, which have no `documented`, lack whatever the docs led to or setup.py computed.
    """
    if each.line.startswith(_COMPUTED):
        return False
    if lock.documented is not None or not each.origin or each.line.startswith(("python ", "conda ")):
        return True
    beside = {_requirement(r).line for r in project.declared if r.origin.file == each.origin.file}
    is_computed = each.origin.file.endswith("setup.py") and beside.isdisjoint(lock.inputs)
    return each.line in beside and not is_computed


def _is_satisfied(each: Input, lock: Lock) -> bool:
    is_bound = each.line.startswith(("constraint ", "its own lock "))
    # Only the lock's inputs show whether it has a package's extras, or took it from a certain place.
    is_same = _subject(each.line) in map(_subject, lock.inputs)
    return bool(each.wanted) and all(
        _holds(stack, each.wanted, is_bound=is_bound, is_same=is_same) for stack in lock.stacks
    )


def _holds(
    stack: LockedStack,
    wanted: Iterable[PipRequirement | CondaRequirement | PythonRequirement],
    *,
    is_bound: bool,
    is_same: bool,
) -> bool:
    plan, locked = stack.entry.plan, stack.versions

    def holds(each: PipRequirement | CondaRequirement | PythonRequirement) -> bool:
        if isinstance(each, PythonRequirement):
            return versions.overlap(each.specifier, f"=={plan.python}.*")
        if isinstance(each, CondaRequirement):
            specifier = specs.as_specifier(each.version)
            is_plain = is_same and not each.build and bool(specifier) == bool(each.version)
        elif not applies(each.marker, plan.python, plan.hosts[0].arch):
            return not is_same  # If the lock has it, it was locked before the requirement got this marker.
        else:
            specifier, is_plain = each.specifier, is_same or not (each.extras or each.url or each.path)
        if each.name not in locked:
            return is_bound
        return is_plain and (not specifier or versions.admits(specifier, locked[each.name]))

    return all(map(holds, wanted))
