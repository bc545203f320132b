"""`${VARIABLE}` in a requirement's URL. The installer fills it in, and a lock keeps it as it is."""

import os
import re
from collections.abc import Iterable, Iterator
from urllib.parse import unquote

from provisioner.core.causes import Cause
from provisioner.core.findings import Finding, warning
from provisioner.core.redact import hide, redact

VARIABLE = re.compile(r"\$\{([A-Z0-9_]+)\}")
_SHORTEST_SECRET = 8


def restored(resolved: str, written: Iterable[str]) -> str:
    """Puts the `${VARIABLE}` placeholders of the `written` URL back into the resolver's URL."""
    place, rest = _parts(resolved)
    for url in filter(VARIABLE.search, written):
        filled = VARIABLE.sub(lambda found: os.environ.get(found[1], found[0]), url)
        if _comparable(_parts(filled)[0]) == _comparable(place):
            return _parts(url)[0] + rest
    return resolved


def notes(urls: Iterable[str]) -> Iterator[Finding]:
    """Says which variables go to which host, and keeps their values out of all later output."""
    for url in urls:
        if names := list(dict.fromkeys(VARIABLE.findall(url))):
            for name in (name for name in names if len(os.environ.get(name, "")) >= _SHORTEST_SECRET):
                hide(os.environ[name], f"${{{name}}}")
            host = re.split(r"[/?#]", url.partition("://")[2])[0].rpartition("@")[2]
            unset = [name for name in names if name not in os.environ]
            remedy = f"Set {', '.join(unset)} first." if unset else ""
            yield warning(Cause.PROJECT_FILES, f"A URL sends your {', '.join(names)} to {host}.", remedy)


def _parts(url: str) -> tuple[str, str]:
    """Splits a URL into its location and the rest: the commit and the fragment."""
    found = re.search(
        r"(@[^/@#]*(/[^@#]*)?)?(#.*)?$" if url.startswith("git+") else r"(#.*)?$",
        url[(start := _path_start(url)) :],
    )
    end = start + (found.start() if found else len(url))
    return url[:end], url[end:]


def _path_start(url: str) -> int:
    found = re.match(r"[^/]*//[^/]*", url)
    return found.end() if found else 0


def _comparable(url: str) -> str:
    return unquote(redact(url, every_login=True)).lower().rstrip("/").removesuffix(".git")
