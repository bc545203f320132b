"""The user's package indexes, from pip's and uv's configuration together."""

import os
from pathlib import Path
from urllib.parse import urlsplit

from msgspec import Struct

from provisioner.core.errors import BadInput
from provisioner.core.redact import redact
from provisioner.core.user_config import uv
from provisioner.core.user_config.pip import pip_setting

SKIP = "PROVISION_SKIP_INDEXES"


class ExtraIndex(Struct, frozen=True):
    url: str
    flat: bool = False
    """One page or folder of files, as for pip's --find-links."""


def default_index() -> str | None:
    """The index that the user has configured instead of PyPI, if any."""
    named = next((each.url for each in uv.from_variables() if each.default), None) or pip_setting("index-url")
    named = named or next((each.url for each in uv.from_files() if each.default), None)
    return named and _address(named)


def extra_indexes() -> tuple[ExtraIndex, ...]:
    """The user's extra indexes, uv's first and then pip's, except those in PROVISION_SKIP_INDEXES."""
    of_uv = (each for each in (*uv.from_variables(), *uv.from_files()) if not (each.default or each.explicit))
    named = [(each.url, each.format == "flat") for each in of_uv]
    for key, flat in (("extra-index-url", False), ("find-links", True)):
        named += [(url, flat) for url in (pip_setting(key) or "").split()]
    skipped = {shown(_address(url)) for url in os.environ.get(SKIP, "").split()}
    found = dict.fromkeys(ExtraIndex(_address(url), flat) for url, flat in named)
    return tuple(each for each in found if shown(each.url) not in skipped)


def shown(url: str) -> str:
    """The URL without its login or final slash. Addresses are both printed and compared in this form."""
    return redact(url, every_login=True).rstrip("/")


def _address(place: str) -> str:
    place = place.strip("'\"")
    if place.startswith("file:") and not place.startswith("file://"):
        place = place.removeprefix("file:")
    try:
        if "\0" in place or urlsplit(place).port == 0:
            raise ValueError
    except ValueError:
        message = f"The address of {place.rpartition('@')[2]!r} in your pip or uv configuration is malformed."
        raise BadInput(message, "Correct it. In a password, write / as %2F and # as %23.") from None
    return place if "://" in place else Path(os.path.abspath(os.path.expanduser(place))).as_uri()
