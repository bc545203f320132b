"""Records which source each file of a stack really came from, and the sizes that its page did not give."""

from collections.abc import Iterable, Mapping
from urllib.parse import unquote

from msgspec.structs import replace

from provisioner.context import Context
from provisioner.core import sources
from provisioner.core.errors import SourceUnavailable
from provisioner.core.redact import redact
from provisioner.install import addresses
from provisioner.lock.model import LockedStack, PipPackage
from provisioner.stack.plan import Pin
from provisioner.tools import index
from provisioner.tools.pylock import Resolved


def with_origins(
    context: Context, stack: LockedStack, resolved: Mapping[str, Resolved], from_makers: Iterable[Pin]
) -> LockedStack:
    """Sets each package's real source.

    The resolver may have taken it from PyPI although another page was offered.
    """
    planned, made = stack.entry.pins, {pin.name: pin for pin in from_makers}
    packages, pins = [], []
    for package in stack.pip:
        url = resolved[package.name].url
        pin = made.get(package.name)
        if not pin and not package.url and not package.private:
            # A flat mirror may also hold packages that no pin names.
            places = [each for each in planned if each.name == package.name]
            places += [each for each in planned if each.source in context.settings.sources.mirrors]
            pin = next((each for each in places if _lists(context, each, package, url)), None)
        if pin:
            pins.append(pin)
        source = pin.source if pin else package.source if package.source == sources.PROJECT else sources.PYPI
        asked = (source != sources.PYPI or package.private) and not package.size and package.sha256
        packages.append(replace(package, source=source, size=index.size(url) if asked else package.size))
    kept = (*(pin for pin in planned if pin in pins), *(pin for pin in pins if pin not in planned))
    return replace(stack, pip=tuple(packages), entry=replace(stack.entry, pins=kept))


def _lists(context: Context, pin: Pin, package: PipPackage, url: str) -> bool:
    if pin.name == package.name and "+" in package.version:  # PyPI has no local versions.
        return True
    try:
        files = index.listing(addresses.page(context, pin))
    except SourceUnavailable:  # uv may have a login that we lack.
        return pin.name == package.name
    return any(_plain(file.url) == _plain(url) for file in files if file.filename == unquote(package.file))


def _plain(url: str) -> str:
    """Normalises a URL for comparison.

    All local files count as equal, because links give a folder several names.
    """
    return "file" if url.startswith("file:") else unquote(redact(url, every_login=True))
