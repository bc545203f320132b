"""What the formats are made from, and what they give."""

from collections.abc import Sequence
from typing import Protocol

from msgspec import Struct

from provisioner.findings import Finding
from provisioner.lock.model import CondaPackage, Lock, LockedStack, PipPackage
from provisioner.tools.mamba import CondaRecord


class Addresses(Protocol):
    """Where a stack's files are, without credentials. Each is looked up only if a format asks for it."""

    def conda(self, packages: Sequence[CondaPackage]) -> list[str]:
        """Each file's URL."""

    def conda_records(self, names: Sequence[str]) -> list[CondaRecord]:
        """All that conda-forge lists under these names."""

    def pip_options(self) -> list[str]:
        """The lines of a requirements file that name the indexes and find-links pages."""

    def pip_files(self, packages: Sequence[PipPackage]) -> list[str]:
        """Each file's URL. One that the lock has is given as it is there."""


class Source(Struct, frozen=True):
    name: str
    lock: Lock
    stack: LockedStack
    addresses: Addresses


class Document(Struct, frozen=True):
    text: str
    notes: tuple[Finding, ...] = ()
    """What it does not carry. The text says so too."""
