"""Keeps credentials out of logs, reports and locks.

`redact` cleans URLs, and leaves them usable. `conceal` is for text that is only read by people, such as what
a program printed. It removes more, and may spoil a path or a name that happens to hold a password.
"""

import os
import re
from collections.abc import Iterable, Mapping
from typing import Any
from urllib.parse import quote, urlsplit

_USERINFO = re.compile(r"(?P<scheme>\b[a-z][a-z0-9+.-]{0,20}://)(?P<user>[^/\s]+)@", re.IGNORECASE)
_CONDA_TOKEN = re.compile(r"(://[^/\s]+)/t/([^/\s]+)")
_QUERY_SECRET = re.compile(
    r"([?&][\w-]*(?:token|key|secret|password|signature|sig|credential|auth)[\w-]*=)([^&\s#'\"`)]+)",
    re.IGNORECASE,
)


_PLACEHOLDERS = re.compile(r"(\$\{\w+\}:?)+|[\w.-]+:\$\{\w+\}")
_hidden: dict[str, str] = {}

_SECRET_NAME = re.compile(
    r"(TOKEN|SECRET|PASSW(OR)?D|PASSPHRASE|CREDENTIALS?|APIKEY|(^|_)(KEY|PASS|PAT|AUTH)|_PWD)(_?\d+)?$"
    r"|(^|_)(SECRET|PASSW(OR)?D|(API|ACCESS|PRIVATE)_?KEY)_",
    re.IGNORECASE,
)
_DOUBTFUL_NAME = re.compile(r"(^|_)(TOKEN|KEY|AUTH|CREDENTIALS?)_", re.IGNORECASE)
_PLAIN_VALUE = re.compile(r".{1,7}|[\d.]+")
_PLACE_NAME = re.compile(r"_(FILE|PATH|DIR|NAME|SOCK)$", re.IGNORECASE)
_SWITCH = re.compile(r"[01]|true|false|yes|no|on|off", re.IGNORECASE)
_SHORTEST_SECRET = 6
_TOKEN = re.compile(
    r"\b(?:hf_[A-Za-z0-9]{30,}|gh[opsur]_[A-Za-z0-9]{30,}|(?:AKIA|ASIA)[A-Z0-9]{16}\b"
    r"|(?:github_pat_|glpat-|sk-|xox[abps]-|pypi-AgE|wandb_v1_|AIza)(?=[\w-]*[A-Z])[\w-]{20,})"
    r"|(?<=\bBearer )[\w.~+/=-]{16,}"
)
_SETTING = re.compile(
    r"""(?<![\w-])(?P<before>(?P<name>[A-Z][A-Z0-9_]*)=|--[\w-]*(?:token|password|secret|api[-_]?key)[= ])"""
    r"""(?P<quote>['"]?)(?P<value>\w[\w+/=!@#%*-]{7,})(?=[\s'";,]|$)"""
)
"""As in `HF_TOKEN=... python train.py` or `--api-key ...`."""
_PROSE = ("message", "detail", "reason")
_secrets: dict[str, str] = {}


def redact(text: str, *, every_login: bool = False) -> str:
    """Removes the secrets from every URL in `text`.

    A placeholder such as `${TOKEN}` is kept. So is a user name with no password in a URL that is not HTTP, as
    in abfss://container@account. `every_login` removes those too, except for an ssh user. The digests in
    locks are computed from that form.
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


def is_secret(name: str, value: str = "") -> bool:
    """Whether a variable is named like a key, token or password.

    A switch such as USE_AUTH=1 is not a secret. If the word is not at the end of the name, a short value or a
    number is not one either: TOKEN_TYPE=bpe is not a secret, but HF_TOKEN_WRITE=hf_abcdef is.
    """
    if _PLACE_NAME.search(name) or _SWITCH.fullmatch(value):
        return False
    return bool(
        _SECRET_NAME.search(name) or (_DOUBTFUL_NAME.search(name) and not _PLAIN_VALUE.fullmatch(value))
    )


def remember_secrets(variables: Mapping[str, str]) -> None:
    """Makes `conceal` remove the secret values among `variables`, as it does for this process's variables."""
    _secrets.update(_secret_values(variables))


def conceal(text: str) -> str:
    """Like `redact`, but also removes secret variables' values and anything shaped like a known token."""

    def setting(match: re.Match[str]) -> str:
        is_plain = match["name"] and not is_secret(match["name"], match["value"])
        return match[0] if is_plain else f"{match['before']}{match['quote']}REDACTED"

    text, known = redact(text), _secret_values(os.environ) | _secrets
    for value in sorted(known, key=len, reverse=True):
        text = text.replace(value, known[value])
    return _SETTING.sub(setting, _TOKEN.sub("REDACTED", text))


def redact_document(value: Any, key: str = "") -> Any:
    """JSON data with every key and string redacted, and its messages concealed."""
    if isinstance(value, dict):
        return {redact_document(name): redact_document(item, name) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [redact_document(item, key) for item in value]
    return (conceal if key in _PROSE else redact)(value) if isinstance(value, str) else value


def _secret_values(variables: Mapping[str, str]) -> dict[str, str]:
    """Maps each secret value, in each form that it may be printed in, to the `${NAME}` that replaces it.

    A value that is the path of an existing file is not itself a secret.
    """
    return {
        form: f"${{{name}}}"
        for name, value in variables.items()
        if len(value) >= _SHORTEST_SECRET and is_secret(name, value)
        if not _PLACEHOLDERS.fullmatch(value) and not (value[0] == "/" and os.path.exists(value))
        for form in (value, quote(value, safe="", errors="replace"), ascii(value)[1:-1])
    }


def with_login(url: str, written: Iterable[str]) -> str:
    """Puts the credentials back into a URL from a lock, taking them from the URLs that the user wrote."""
    ours = urlsplit(url)
    for known in written:
        if url in (redact(known), redact(known, every_login=True)):
            return known
        if urlsplit(known).username and urlsplit(redact(known, every_login=True))[:2] == ours[:2]:
            return ours._replace(netloc=urlsplit(known).netloc).geturl()
    return url
