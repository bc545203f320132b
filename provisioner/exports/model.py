"""What the formats are made from, and what they give."""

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
    """What it does not carry. The text says so too."""
