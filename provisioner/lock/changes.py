"""What differs between two locks."""

from collections.abc import Iterator

from msgspec import Struct

from provisioner.lock.model import Lock


class Change(Struct, frozen=True):
    stack: str
    package: str
    old: str | None
    new: str | None


def differences(old: Lock, new: Lock) -> Iterator[Change]:
    for stack in new.stacks:
        hosts = set(stack.entry.plan.hosts)
        before = next((s for s in old.stacks if hosts & set(s.entry.plan.hosts)), old.stacks[0]).versions
        after = stack.versions
        for name in sorted(before.keys() | after.keys()):
            if before.get(name) != after.get(name):
                yield Change(stack.entry.folder, name, before.get(name), after.get(name))
