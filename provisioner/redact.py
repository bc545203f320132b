"""Keeps credentials out of logs, reports and locks."""

import re
from collections.abc import Iterable
from urllib.parse import quote, urlsplit

_USERINFO = re.compile(r"(?P<scheme>\b[a-z][a-z0-9+.-]{0,20}://)(?P<user>[^/\s]+)@", re.IGNORECASE)
_CONDA_TOKEN = re.compile(r"(://[^/\s]+)/t/([^/\s]+)")
_QUERY_SECRET = re.compile(
    r"([?&][\w-]*(?:token|key|secret|password|signature|sig|credential|auth)[\w-]*=)([^&\s#'\"`)]+)",
    re.IGNORECASE,
)


_PLACEHOLDERS = re.compile(r"(\$\{\w+\}:?)+|[\w.-]+:\$\{\w+\}")
_hidden: dict[str, str] = {}


def redact(text: str, *, every_login: bool = False) -> str:
    """Removes the secrets from every URL in `text`.

    `${TOKEN}` is no secret, and nor is a name with no password outside HTTP, as in abfss://container@account.
    `every_login` removes those too, except an ssh user: the digests in locks are taken of that form.
    """

    def userinfo(match: re.Match[str]) -> str:
        scheme, user = match["scheme"], match["user"]
        if not every_login and (
            _PLACEHOLDERS.fullmatch(user) or (":" not in user and "http" not in scheme.lower())
        ):
            return match[0]
        return f"{scheme}{user.partition(':')[0]}@" if scheme.lower().endswith("ssh://") else scheme

    def value(match: re.Match[str], instead: str) -> str:
        kept = not every_login and _PLACEHOLDERS.fullmatch(match[2])
        return match[0] if kept else match[1] + instead

    for secret, placeholder in () if every_login else tuple(_hidden.items()):
        text = text.replace(secret, placeholder)
    text = _CONDA_TOKEN.sub(lambda match: value(match, ""), _USERINFO.sub(userinfo, text))
    return _QUERY_SECRET.sub(lambda match: value(match, "REDACTED"), text)


def hide(secret: str, placeholder: str) -> None:
    """For the rest of this command, `redact` also removes this value, wherever a tool repeats it."""
    _hidden.update(dict.fromkeys((secret, quote(secret, safe="")), placeholder))


def with_login(url: str, written: Iterable[str]) -> str:
    """A lock holds no credential, so a private URL gets its own back from those that the user wrote."""
    ours = urlsplit(url)
    for known in written:
        if url in (redact(known), redact(known, every_login=True)):
            return known
        if urlsplit(known).username and urlsplit(redact(known, every_login=True))[:2] == ours[:2]:
            return ours._replace(netloc=urlsplit(known).netloc).geturl()
    return url
