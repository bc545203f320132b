"""One conda package, as environment files and command lines write it."""

import re

from provisioner.project.collector import Malformed, quoted
from provisioner.project.model import CondaRequirement, Origin

BUILT = re.compile(r"[\w.:/-]+=[\w.+!]+=[\w.+]+")
"""name=version=build, as exports write it."""
_PLATFORM = re.compile(r"/(?:noarch|(?:linux|osx|win)-\w+)$")


def checked_channel(channel: str) -> str:
    if not re.fullmatch(r"[\w./$][^\s\\]*", channel) or not channel.isprintable():
        raise Malformed(f"{quoted(channel)} is not a channel.", "Give a channel's name or URL.")
    return _PLATFORM.sub("", channel.rstrip("/"))


def parse_conda(text: str, origin: Origin, *, firm: bool) -> CondaRequirement:
    from rattler import MatchSpec
    from rattler.exceptions import InvalidMatchSpecError

    channel, _, rest = " ".join(text.split()).rpartition("::")
    invalid = Malformed(
        f"{quoted(text)} is not a valid conda package.",
        "Write it like name=1.2 or channel::name>=1.2. A pip requirement belongs under '- pip:'.",
    )
    if not re.fullmatch(r"\w[\w.-]*(?:[ =<>!~\[][^/@\\]*)?", rest.strip(), re.ASCII):
        raise invalid
    try:
        spec = MatchSpec(rest.strip())
    except InvalidMatchSpecError:
        raise invalid from None
    version, build = str(spec.version or "*"), spec.build or "*"
    if not re.fullmatch(r"[\w.*+]+", build):
        raise invalid
    return CondaRequirement(
        name=spec.name.normalized,
        version="" if version == "*" else version,
        build="" if build == "*" else build,
        channel=checked_channel(channel.strip()) if channel else "",
        firm=firm,
        origin=origin,
    )
