"""Python and CUDA versions as sentences, commands and image names state them."""

import re
from collections.abc import Iterator

_V = r"3\.\d{1,2}(?!\d)(?:\.(?:\d{1,2}|[x*]))?"
_PYTHON = re.compile(
    rf"""(?<![\w.-])(?<!lib/)(?:--)?python(?:\s+versions?)?[\s:(@-]{{0,4}}
    (?P<operator>>=|≥|==|=|>|~=|)\s?v?(?P<first>{_V})
    (?:
        (?P<open>\s?\+|,?\s\(?(?:or|and)\s(?:later|newer|higher|above|greater|up))
      | \s?(?:-|\u2013|~|to|through|,?\s?<=)\s?(?P<last>{_V})
      | ,?\s?(?:and\s)?<\s?(?P<below>{_V})
      | (?P<others>(?:\s?(?:,\sor|,\sand|,|/|\||or|and)\s?(?:python\s?)?{_V}){{1,8}})
    )?""",
    re.IGNORECASE | re.VERBOSE,
)
_IMAGE_PYTHON = re.compile(r"(?i)^\s*FROM\s.*[-_:]py(?:thon)?(3)\.?(\d{1,2})\b")
_MANAGED_PYTHON = re.compile(
    rf"(?:\buv (?:venv|sync|run)\b.*? -p ?|\buv python (?:install|pin) "
    rf"|\bpyenv (?:install|local|shell|virtualenv) )({_V})"
)
_NEGATIVE = re.compile(r"(?i)\b(?:not|no longer|n't|dropped|drop)\s+(?:\w+\s+){0,3}$")
_CUDA = re.compile(
    r"""(?<![a-z])cuda(?:[\s_-]?toolkit)?(?:[\s_]version)?[\s:=>≥(/_-]{0,5}v?
        (?P<major>[89]|1\d)(?:[.-](?P<minor>\d)(?!\d)|(?P<joined>\d))?(?![\d%]|\s?[GM]B)
    | (?<![a-z])cu(?P<short>9|1\d)(?P<digit>\d)?(?!\d)""",
    re.IGNORECASE | re.VERBOSE,
)

_RELEASE = re.compile(
    r"""(?<![\w./-])(?P<word>[a-z][\w-]{1,30})\]?(?:\sversion)?[\s:(]{0,3}
    (?P<operator>==|>=|≥|=|>|)\s?(?<=[\s:(=>≥])v?(?P<version>\d\.(?:\d{1,2}(?:\.\d{1,2})?|x))(?![\d%])
    (?P<open>(?:\.x)?\+(?![a-z])|,?\s\(?(?:or|and)\s(?:later|newer|higher|above|greater|up))?
    (?P<denied>(?:\.x)?\s(?:is|are|does|will)\s?(?:not|n'?t))?""",
    re.IGNORECASE | re.VERBOSE,
)
_IMAGE = re.compile(r"\s*FROM\s(?:.*[\s/])?([\w-]+):(\d\.\d{1,2}(?:\.\d{1,2})?)(?!\d)")
_DOTTED = re.compile(r"\d\.[\dx]")


def _plain(line: str) -> str:
    text = re.sub(r"[`\"']|\*\*|\]\([^)\s]*\)", "", line[:2000])
    return (
        text.replace("%20", " ")
        .replace("%2B", "+")
        .replace("%3E%3D", ">=")
        .replace("%7C", "|")
        .replace("&gt;", ">")
    )


def python_versions(line: str) -> Iterator[str]:
    """Specifiers, with `|` between alternatives."""
    if "py" not in line.lower():
        return
    line = _plain(line)
    if image := _IMAGE_PYTHON.match(line):
        yield f"{image[1]}.{image[2]}"
    for match in _PYTHON.finditer(line):
        if _is_denied(match):
            continue
        first = match["first"]
        if match["last"] or match["below"]:
            yield f">={first}," + (f"<={match['last']}" if match["last"] else f"<{match['below']}")
        elif match["open"] or match["operator"] in (">=", "≥", ">"):
            yield f">={first}"
        else:
            yield "|".join([first, *re.findall(_V, match["others"] or "")])


def managed_pythons(line: str) -> list[str]:
    """Those that a command of uv or pyenv chooses without the word "python" before them."""
    return _MANAGED_PYTHON.findall(line[:2000])


def cuda_versions(line: str) -> Iterator[str]:
    for match in _CUDA.finditer(_plain(line)) if "cu" in line.lower() else ():
        # "cuda:8" is a device, and "cuda:11.8.0" an image.
        if match["major"] and not match["minor"] and ":" in match[0] and " " not in match[0]:
            continue
        minor = match["minor"] or match["joined"] or match["digit"]
        yield (match["major"] or match["short"]) + (f".{minor}" if minor else "")


def releases(line: str) -> Iterator[tuple[str, str, bool]]:
    """Each word that a version follows, that version as a specifier, and whether it is a pin or an image."""
    if line.startswith("|") or not _DOTTED.search(line):
        return
    line = _plain(line)
    if image := _IMAGE.match(line):
        yield image[1].lower(), _series(image[2]), True
        return
    for match in _RELEASE.finditer(line):
        if match["denied"] or _is_denied(match):
            continue
        version = match["version"].lower().removesuffix(".x")
        if match["open"] or match["operator"] in (">=", "≥", ">"):
            yield match["word"].lower(), f">={version}", False
        else:
            yield match["word"].lower(), _series(version), match["operator"] == "=="


def _is_denied(match: re.Match[str]) -> bool:
    return bool(_NEGATIVE.search(match.string[max(0, match.start() - 60) : match.start()]))


def _series(version: str) -> str:
    return f"=={version}" if version.count(".") == 2 else f"=={version}.*"
