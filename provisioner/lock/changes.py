"""What differs between two locks."""

from collections.abc import Iterator

from msgspec import Struct

from provisioner.lock.model import Lock, LockedStack


class Change(Struct, frozen=True):
    stack: str
    package: str
    old: str | None
    new: str | None


def differences(old: Lock, new: Lock) -> Iterator[Change]:
    for stack in new.stacks:
        hosts = set(stack.entry.plan.hosts)
        yield from between(
            next((s for s in old.stacks if hosts & set(s.entry.plan.hosts)), old.stacks[0]), stack
        )


def between(old: LockedStack, new: LockedStack) -> Iterator[Change]:
    before, after = _versions(old), _versions(new)
    for key in sorted(before.keys() | after.keys()):
        if before.get(key) != after.get(key):
            yield Change(new.entry.folder, key[0], before.get(key), after.get(key))


def _versions(stack: LockedStack) -> dict[tuple[str, str], str]:
    """The versions by name and layer, because conda's tzdata is a different package from PyPI's."""
    conda = {(package.name, "conda"): package.version for package in stack.conda}
    local = {
        (package.name or package.path, "pip"): package.path
        for package in stack.entry.local
        if package.path != "."
    }
    return conda | local | {(package.name, "pip"): package.version or package.url for package in stack.pip}
