"""The input and the output of every export format."""

from msgspec import Struct

from provisioner.core.findings import Finding
from provisioner.exports.address_book import AddressBook
from provisioner.lock.model import Lock, LockedStack


class Source(Struct, frozen=True):
    name: str
    lock: Lock
    stack: LockedStack
    addresses: AddressBook


class Document(Struct, frozen=True):
    text: str
    notes: tuple[Finding, ...] = ()
    """Notes on what the export leaves out. They are in its text too."""
