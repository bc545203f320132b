"""Python and CUDA versions as sentences, commands and image names state them."""

import re
from collections.abc import Iterator
from urllib.parse import unquote

_V = r"3\.\d{1,2}(?!\d)(?:\.(?:\d{1,2}|[x*]))?"
_PYTHON = re.compile(
    rf"""(?<![\w.-])(?<!lib/)(?:--)?python(?:\s+versions?)?[\s:(@-]{{0,4}}
    (?P<operator>>=|≥|==|=|>|~=|)\s?v?(?P<first>{_V})
    (?:
        (?P<open>\s?\+|,?\s\(?(?:or|and)\s(?:later|newer|higher|above|greater|up))
      | (?P<older>,?\s\(?(?:or|and)\s(?:earlier|older|lower|below))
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
_NEGATIVE_BEFORE = re.compile(
    r"(?i)\b(?:not|no longer|never|(?:do|does|is|wo|ca)nt|cannot|dropped|drop|avoid|incompatible)\s+"
    r"(?:\w+\s+){0,3}$"
)
_NEGATIVE_AFTER = re.compile(
    r"""(?ix)(?:\.x)?\)?:?\s(?:support\s)?(?:(?:is|are|does|do|will|has|was)\s?)?(?:(?:currently|still|now|been)\s)?
    (?:not\b|nt\b|wont|no\slonger|unsupported|incompatible|broken|dropped|fails|breaks)"""
)
_SUPPORT = re.compile(r"(?i)support|compatible|\bwork|broken|fails|breaks|(?:not|nt|never) use|avoid")
_CUDA = re.compile(
    r"""(?<![a-z])cuda(?:[\s_-]?toolkit)?(?:[\s_]version)?[\s:=>≥(/_-]{0,5}v?
        (?P<major>[89]|1\d)(?:[.-](?P<minor>\d)(?!\d)|(?P<joined>\d))?(?![\d%]|\s?[GM]B)
    | (?<![a-z])cu(?P<short>9|1\d)(?P<digit>\d)?(?!\d)""",
    re.IGNORECASE | re.VERBOSE,
)

_RELEASE = re.compile(
    r"""(?<![\w./-])(?P<word>[a-z][\w-]{1,30})\]?(?:(?:\s\(?|\()version)?[\s:(]{0,3}
    (?P<operator>==|>=|≥|=|>|)\s?(?<=[\s:(=>≥])v?(?P<version>\d\.(?:\d{1,2}(?:\.\d{1,2})?|x))(?![\d%])
    (?P<open>(?:\.x)?\+(?![a-z])|,?\s\(?(?:or|and)\s(?:later|newer|higher|above|greater|up))?""",
    re.IGNORECASE | re.VERBOSE,
)
_IMAGE = re.compile(r"\s*FROM\s(?:.*[\s/])?([\w-]+):(\d\.\d{1,2}(?:\.\d{1,2})?)(?!\d)")
_DOTTED = re.compile(r"\d\.[\dx]")


def _plain(line: str) -> str:
    """Without markup, and with the escapes of badges decoded."""
    return unquote(re.sub(r"[`\"'\u2019]|\*\*|\]\([^)\s]*\)", "", line[:2000])).replace("&gt;", ">")


def python_versions(line: str) -> Iterator[str]:
    """Specifiers, with `|` between alternatives. "Python 3.12 is not supported" gives `!=3.12.*`."""
    if "py" not in line.lower() and "uv " not in line:
        return
    line = _plain(line)
    yield from _MANAGED_PYTHON.findall(line)
    if image := _IMAGE_PYTHON.match(line):
        yield f"{image[1]}.{image[2]}"
    for match in _PYTHON.finditer(line):
        if not (denial := _denial(match)):
            yield _python_range(match)
        elif _SUPPORT.search(denial) and not re.search(r"(?i)\bif\b[^.,]*$", line[: match.start()]):
            # What is "not yet supported" is too new, and so is every later version.
            yield _other_pythons(f">={match['first']}" if "yet" in denial else _python_range(match))


def _python_range(match: re.Match[str]) -> str:
    first = match["first"]
    if match["last"] or match["below"]:
        return f">={first}," + (f"<={match['last']}" if match["last"] else f"<{match['below']}")
    if match["open"] or match["operator"] in (">=", "≥", ">"):
        return f">={first}"
    return f"<={first}" if match["older"] else "|".join([first, *re.findall(_V, match["others"] or "")])


def _other_pythons(specifier: str) -> str:
    """The versions that a result of `_python_range` leaves out."""
    minors = [int(minor) for minor in re.findall(r"(?<![\d.])3\.(\d+)", specifier)]
    if specifier.startswith("<="):
        return f">=3.{minors[0] + 1}"
    if specifier.startswith(">=") and len(minors) == 1:
        return f"<3.{minors[0]}"
    denied = range(minors[0], minors[1] + ("<=" in specifier)) if "," in specifier else minors
    return ",".join(f"!=3.{minor}.*" for minor in denied)


def cuda_versions(line: str) -> Iterator[str]:
    for match in _CUDA.finditer(_plain(line)) if "cu" in line.lower() else ():
        # "cuda:8" is a device, and "cuda:11.8.0" an image.
        if match["major"] and not match["minor"] and ":" in match[0] and " " not in match[0]:
            continue
        minor = match["minor"] or match["joined"] or match["digit"]
        if not _denial(match):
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
        if _denial(match):
            continue
        version = match["version"].lower().removesuffix(".x")
        if match["open"] or match["operator"] in (">=", "≥", ">"):
            yield match["word"].lower(), f">={version}", False
        else:
            yield match["word"].lower(), _series(version), match["operator"] == "=="


def _denial(match: re.Match[str]) -> str:
    """The words that negate a version, as in "does not run on X 1.0" or "X 1.0 is not supported"."""
    before, after = match.string[: match.start()][-60:], match.string[match.end() :][:60]
    if negative := _NEGATIVE_BEFORE.search(before):
        return negative[0]
    return re.split(r"[,;]|\.\s", after)[0] if _NEGATIVE_AFTER.match(after) else ""


def _series(version: str) -> str:
    return f"=={version}" if version.count(".") == 2 else f"=={version}.*"
