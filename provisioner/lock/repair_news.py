"""Tells the user, once and in a line each, about the repairs that a command made."""

from collections import defaultdict
from collections.abc import Collection, Iterable

from provisioner.core import versions
from provisioner.core.findings import Finding, listed
from provisioner.core.redact import redact
from provisioner.lock.amendments import Action, Amendment
from provisioner.lock.model import Lock, LockedStack

_ADDING = (Action.ADD, Action.ADD_EXTRA, Action.ADD_NATIVE)
REPAIRS = (
    *_ADDING,
    *(Action.ROOT_ON_PATH, Action.LIBRARY_ON_PATH, Action.ONE_THREAD, Action.HOLD, Action.DATE),
    *(Action.LIMIT_PYTHON, Action.LEAST_PYTHON, Action.LATER_WHEEL),
)


def since(earlier: Iterable[Lock | None], stacks: Iterable[LockedStack]) -> tuple[str, ...]:
    """The lines for the repairs that none of the `earlier` locks has."""
    known = {each.key for lock in earlier if lock for stack in lock.stacks for each in stack.entry.amendments}
    return tuple(dict.fromkeys(redact(line) for stack in stacks for line in _lines(stack, known)))


def notes_of(stacks: Iterable[LockedStack]) -> set[Finding]:
    """The notes that give the same repairs in full."""
    found: set[Finding] = set()
    for entry in (stack.entry for stack in stacks):
        reasons = {redact(each.reason) for each in entry.amendments if each.action in REPAIRS}
        found |= {note for note in entry.notes if note.message in reasons}
    return found


def _lines(stack: LockedStack, known: Collection[object]) -> list[str]:
    locked = {versions.canonical(name): version for name, version in stack.versions.items()}
    subjects: dict[tuple[str, str], list[str]] = defaultdict(list)
    others = []
    for each in (a for a in stack.entry.amendments if a.action in REPAIRS and a.key not in known):
        if sentence := _sentence(each, locked):
            subjects[sentence].append(f"{each.package} {locked.get(each.package, '')}".strip())
        elif each.action is Action.DATE:
            others.append(f"Took the packages of {each.values[0]}, since those of the project's date fail.")
        else:
            others.append(each.reason)
    return [*(f"{verb} {listed(names, 8)}, {why}." for (verb, why), names in subjects.items()), *others]


def _sentence(amendment: Amendment, locked: Collection[str]) -> tuple[str, str] | None:
    """The words before and after the package. Repairs that share them share a line."""
    if amendment.action is Action.HOLD:
        failing = "a later" if amendment.values[0].startswith("<") else "an earlier"
        return "Took", f"since {failing} release fails here"
    if amendment.action in _ADDING:
        users = (name for name in amendment.needed_by or () if name in locked and name != amendment.package)
        return "Added", f"which {next(users, 'the project')} needs and does not list"
    return None
