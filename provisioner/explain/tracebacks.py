"""Reads a Python traceback: what was raised, where, between which packages, and what is missing."""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import Literal

from msgspec import Struct

from provisioner.explain.text import plain_lines

# Python's own frames, and those of pytest, rich and IPython.
_FRAME = re.compile(
    r'File "(?P<file>[^"]+)", line (?P<line>\d{1,9})'
    r"|(?:File )?(?P<bare_file>\S+\.py):(?P<bare_line>\d{1,9})[:,]? in "
)
_EXCEPTION = re.compile(r"(?P<type>(?:[\w<>]+\.)*[A-Za-z_]\w*)(?::\s+(?P<message>.*)|:?)")
_EXCEPTION_NAME = re.compile(r"[\w.]*(?:Error|Exception)(?::|$)")
_CAUSE = "The above exception was the direct cause"
_CONTEXT = "During handling of the above exception"
_HEADER = "Traceback (most recent call last)"
_MESSAGE_ENDS = (_CAUSE, _CONTEXT, _HEADER, "[end of output]")
_MOST_MESSAGE_LINES = 12
# A parent process raises these to say that a child failed, after the child's own traceback.
_FROM_PARENT = ("ChildFailedError", "CalledProcessError", "ProcessExitedException")
# A parent gets these from the pipe to a child that has died.
_FROM_PIPE = ("EOFError", "ConnectionResetError", "BrokenPipeError")
_INSTALLED = re.compile(r".*(?:site|dist)-packages/(?:[^/]+\.egg/)?(\w+)(?:/(\w+))?")
_STANDARD = re.compile(r"<frozen |.*/(?:lib(?:64)?/python\d[\d.]*t?|Lib)/")
_NAMESPACES = ("google", "jaraco", "ruamel", "zope")
_NO_MODULE = re.compile(r"No module named '?([\w.]+)")
_NO_LIBRARY = re.compile(r"([\w+.-]+\.so[\d.]*): cannot open shared object file")
_NO_PROGRAM = re.compile(r"No such file or directory: '([^']+)'|Command '([\w./-]+).*exit status 127")
_NO_NAME = (
    re.compile(r"cannot import name '(?P<name>\w+)' from (?:[a-z ]+ module )?'(?P<module>[\w.]+)'"),
    re.compile(r"module '(?P<module>[\w.]+)' (?:from '[^']+' )?has no attribute '?(?P<name>\w+)"),
    re.compile(r"^(?P<module>\w+(?:\.\w+)+)\.(?P<name>\w+) does not exist$"),
)
_REMOVED = re.compile(r"`?\w+(?P<inner>(?:\.\w+)*)\.(?P<name>\w+)`? (?:was|has been) removed")
_GENERAL = ("ImportError", "RuntimeError", "NotImplementedError", "Exception")


class Frame(Struct, frozen=True):
    file: str
    line: int

    @property
    def package(self) -> str | None:
        """The top-level module, for a file in site-packages."""
        found = _INSTALLED.match(self.file.replace("\\", "/"))
        return _top_level(".".join(filter(None, found.groups()))) if found else None

    @property
    def is_standard(self) -> bool:
        """Whether it is in Python's own library."""
        return not self.package and bool(_STANDARD.match(self.file.replace("\\", "/")))


class Missing(Struct, frozen=True):
    kind: Literal["module", "name", "library", "program"]
    name: str
    """Such as triton.ops, cached_download, libGL.so.1 or ffmpeg."""
    module: str = ""
    """For a name, the module that lacks it."""


class Raised(Struct, frozen=True):
    type: str
    message: str
    frames: tuple[Frame, ...]
    """Outermost first."""
    importer: str | None
    """The installed top-level module that used `imported`. None if the program's own code did."""
    imported: str | None
    """The top-level module that is missing or lacks the name, or else the installed one that raised.

    In a namespace package it has two parts, such as google.protobuf.
    """
    missing: Missing | None


class _Printed(Struct):
    """One exception of a chain."""

    link: str
    """The sentence that ties it to the one before, if any."""
    frames: list[Frame]
    type: str = ""
    lines: list[str] = []


def read_traceback(text: str, is_telling: Callable[[str], bool] = lambda _: False) -> Raised | None:
    """The exception that ended the program. In a chain, later exceptions that only wrap it are skipped.

    One whose message `is_telling` stays, if that of its cause is not.
    """
    printed = [one for one in _exceptions(plain_lines(text)) if one.type]
    while printed[1:] and printed[-1].type.endswith(_FROM_PARENT + _FROM_PIPE) and not printed[-1].link:
        printed.pop()
    if not printed:
        return None
    last = printed.pop()
    raised = _raised(last, ())
    while last.link and printed:
        earlier = _raised(printed[-1], raised.frames)
        if last.link == _CAUSE:
            wraps = bool(earlier.missing or not raised.missing)
        else:
            # If a handler only raises a general error, report the earlier one. If it fails for a reason of
            # its own, report that.
            wraps = not raised.missing and raised.type in _GENERAL
        if not wraps or (is_telling(raised.message) and not (earlier.missing or is_telling(earlier.message))):
            break
        last, raised = printed.pop(), earlier
    return raised


def _exceptions(lines: Sequence[str]) -> Iterator[_Printed]:
    current, frame_indent, in_message = _Printed("", []), 0, False
    for line in lines:
        text = line.strip(" \t|\u2502")
        indent = len(line) - len(line.lstrip(" \t|"))
        frame = _FRAME.match(text)
        named = _EXCEPTION_NAME.match(text)
        end = next((words for words in _MESSAGE_ENDS if words in text), "")
        if current.type and (frame or end or (named and not current.frames)):
            yield current
            current, in_message = _Printed("", []), False
        if end in (_CAUSE, _CONTEXT):
            current.link = end
        elif frame:
            file, number = filter(None, frame.groups())
            current.frames.append(Frame(file, int(number)))
            frame_indent = indent
        elif current.type:
            in_message = in_message and len(current.lines) < _MOST_MESSAGE_LINES
            current.lines += [text] * in_message
        elif (found := _EXCEPTION.fullmatch(text)) and (named or (current.frames and indent < frame_indent)):
            current.type, current.lines, in_message = found["type"], [found["message"] or ""], True
    yield current


def _raised(printed: _Printed, outer: Sequence[Frame]) -> Raised:
    """`outer` are the frames of the exception that wraps this one."""
    frames = (*outer, *printed.frames)
    message = "\n".join(printed.lines).strip()
    users = [frame.package for frame in reversed(frames) if not frame.is_standard]
    imported = users[0] if users else None
    missing = _missing(printed.type, message, frames, imported)
    if missing and missing.kind in ("module", "name"):
        imported = _top_level(missing.module or missing.name)
    importer = next((user for user in users if user != imported), None) if imported else None
    return Raised(printed.type, message, frames, importer, imported, missing)


def _missing(kind: str, message: str, frames: Sequence[Frame], raiser: str | None) -> Missing | None:
    first = message.partition("\n")[0]
    if found := _NO_MODULE.search(first):
        return Missing("module", found[1])
    if found := next(filter(None, (pattern.search(first) for pattern in _NO_NAME)), None):
        return Missing("name", found["name"], found["module"])
    if kind == "AttributeError" and raiser and (found := _REMOVED.match(first)):
        # The message may call the package by its nickname, as in `np.float_`.
        return Missing("name", found["name"], raiser + found["inner"])
    if found := _NO_LIBRARY.search(message):
        return Missing("library", found[1])
    if frames and frames[-1].file.endswith("subprocess.py") and (found := _NO_PROGRAM.search(first)):
        return Missing("program", found[1] or found[2])
    return None


def _top_level(module: str) -> str:
    parts = module.split(".")
    return ".".join(parts[: 2 if parts[0] in _NAMESPACES else 1])
