"""Tells a command that lacks an input from one that is broken."""

import itertools
import linecache
import os
import re
from pathlib import Path

from msgspec import Struct

from provisioner.catalog.tables import StartFacts
from provisioner.core.failures import Failure, Kind
from provisioner.core.redact import conceal
from provisioner.project.code.entries import Entry
from provisioner.project.layout import walk
from provisioner.sandbox.sandbox import SandboxRun
from provisioner.verify.start.failure_reader import IMPORT_ERRORS

_ABSENT = (Kind.MISSING_MODULE, Kind.MISSING_NAME, Kind.MISSING_PROGRAM)
_DOES_NOT_EXIST = re.compile(r"(?i)n[o']t exist")
_OF_A_FILE = re.compile(r"(?i)/\w|\.\w{1,4}\b|file|path|dir|folder|data|checkpoint|weights")
_PATH = re.compile(r"[\w.-]*/[\w./-]*\w")
_PATH_OF_DATA = re.compile(r"""(?<![^\s'"=])[\w.-]*/[\w./-]*\.(?!py\b|so\b)[a-z]\w{0,6}(?![\w/-]|\.\w)""")
_PATH_OF_SETTINGS = re.compile(r"(?<=[\s=])(?:\./)?(\w[\w.-]*/[\w./-]*\.(?:ya?ml|toml|ini|cfg|gin))(?!\S)")
_OF_THE_ENVIRONMENT = re.compile(r"site-packages|\w\.so\b")
_OF_AN_EMPTY_COUNT = ("IndexError", "ZeroDivisionError")
"""What code gets that takes the first of no GPUs, or divides its batch among them."""
_FUNCTION = re.compile(r'", line \d+, in (\w+)')
_REFUSALS = ("raise ", "assert ")
_ASKS_FOR_A_VALUE = re.compile(
    r"(?i)\b(must|please|should|need to|needs to|have to|not|no \w+) (be )?(specif(y|ied)|provided?|given)\b"
    r"|Error: (specify|provide)\b"
)
_ASKS_FOR_DATA = re.compile(r"(?i)\bplease\b.*\b(download|prepare|preprocess)|(data\w*|file) not found")
_ASKS_FOR_A_VARIABLE = re.compile(r"(?i)\benv(ironment(al)?)?\.? var(iable)?s?\b")
_KILLED, _SEGFAULT = (-9, 128 + 9), (-11, 128 + 11)
_PLACEHOLDER = re.compile(r"(?<=[\s=])(?:[A-Z]|[A-Z]+(?:_[A-Z]+)+)(?!\S)")
"""An argument such as N or NUM_GPUS. It may be a real value, so it counts only if the error quotes it."""


class Need(Struct, frozen=True):
    """What a command lacks here, and the sign of it."""

    what: str
    sign: str

    def __str__(self) -> str:
        return f"needs {self.what}: {self.sign}"


def need_of(
    failure: Failure, command: str, done: SandboxRun, root: Path, facts: StartFacts, *, gpu: bool
) -> Need | None:
    """None if the code or the environment is at fault."""
    if is_fault(failure, facts) and (gpu or failure.name not in facts.needs["a GPU"]):
        return None
    if done.status in _KILLED and not done.timed_out:
        return Need("more memory", "it was killed")
    # With no traceback, the program has said in its own words why it gave up.
    where = failure.message if failure.frames else " ".join(done.tail(1).split())[:200] or failure.message
    said = f"{failure.message}\n{_own_line(failure, root)}" if failure.frames else done.tail(6)
    for file, _ in failure.inner_frames[-1:]:
        said = f"{os.path.basename(file.partition(' ')[0])}: {said}"
    if failure.exception == "AssertionError":  # In an installed package too, only its code says why.
        said += "\n".join((done.notes.trace or done.stderr).splitlines()[-3:])
    if done.notes.unmade:
        return Need("a folder for its output", f"{_shown(done.notes.unmade[0], root)} does not exist")
    is_segfault = done.status in _SEGFAULT  # Some library has nearly always complained of a file before.
    is_no_data = is_segfault or bool(_OF_THE_ENVIRONMENT.search(failure.message))
    for need, signs in facts.needs.items():
        is_untrue = {"a GPU": gpu, "data": is_no_data}.get(need)
        if (
            not is_untrue
            and (failure.kind is not Kind.MISSING_LIBRARY or need == "a GPU")
            and any(sign in said for sign in signs)
        ):
            return Need(need, where)
    if not is_no_data and failure.kind is not Kind.MISSING_LIBRARY and _lacks_a_file(failure, said):
        return Need("data", where)
    if failure.kind is Kind.MISSING_LIBRARY or failure.crashed:
        return None
    if not gpu and _speaks_of_gpus(failure, done, root):
        return Need("a GPU", where)
    if not failure.frames and (done.status == 2 or "usage:" in done.stderr.lower() + done.stdout.lower()):
        return Need("arguments", where)
    if any(f"'{word}'" in failure.message for word in _PLACEHOLDER.findall(command)):
        return Need("arguments", where)
    is_refusal = _raising_line(failure, root).startswith(_REFUSALS)
    if is_refusal and _ASKS_FOR_A_VALUE.search(failure.exception):
        return Need("arguments", where)
    if is_refusal and _ASKS_FOR_A_VARIABLE.search(failure.exception):
        return Need("a variable", where)
    if failure.exception.startswith(IMPORT_ERRORS):
        return None
    if _blames_a_path(failure, root, is_refusal=is_refusal):
        return Need("data", where)
    if failure.kind is Kind.OWN_CODE and (absent := _absent_settings(command, root)):
        return Need("data", f"{absent} does not exist, and then came {where}")
    for pattern, needs in facts.complaints.items():
        for line, need in itertools.product(re.findall(pattern, done.stderr), needs):
            if any(sign in line for sign in facts.needs[need]):
                return Need(need, f"{conceal(line)[:200]}, and then came {where}")
    if done.notes.unreached:
        return Need("the network", f"{conceal(done.notes.unreached[0])} was not found, and then came {where}")
    if done.notes.missed:
        return Need("data", f"{_shown(done.notes.missed[0], root)} gave nothing, and then came {where}")
    return None


def could_not_compile_cuda(failure: Failure, done: SandboxRun, facts: StartFacts) -> bool:
    """That is a fault of a GPU environment. No release would let one for the CPU do it."""
    files = (file.partition(" ")[0] for file, _ in failure.inner_frames)
    signs = {sign for file in files for sign in facts.compiles_cuda.get(file, ())}
    return any(re.search(sign, done.stdout + done.stderr) for sign in signs)


def lacked_the_hub(failure: Failure, facts: StartFacts) -> bool:
    """For a command that ran with the model hubs set offline."""
    return any(file.startswith(facts.quiet_offline) for file, _ in failure.inner_frames[-1:])


def fails_on_help(failure: Failure, done: SandboxRun, root: Path, facts: StartFacts) -> bool:
    """A `%` in a help text breaks argparse. A script that reads `sys.argv` takes `--help` for its input.

    Some parsers print their help, and then exit with status 1.
    """
    said = done.stdout.rstrip()
    has_helped = not failure.frames and not failure.crashed and said.endswith(facts.ends_of_help)
    if has_helped or "--help" in failure.exception or ", in format_help" in done.stderr:
        return True
    if failure.kind is not Kind.OWN_CODE or was_importing(failure, root):
        return False
    is_hidden = failure.frames[-1][0].startswith("<")  # A file of options that it gives to `exec`.
    return is_hidden or any(
        "sys.argv[" in line for line in linecache.getlines(str(root / failure.frames[0][0]))
    )


def never_started(entry: Entry, done: SandboxRun) -> bool:
    """A launcher may swallow its own error, and exit with status 0 before it has started the script."""
    is_launcher_alone = done.ok and not done.stopped and bool(done.notes.loaded) and not done.notes.own
    return is_launcher_alone and entry.kind == "script"


def need_at_exit(done: SandboxRun) -> Need | None:
    """A program may only print its help, or say that it lacks its data, and exit with status 0."""
    if done.stdout.lstrip().lower().startswith("usage: "):
        return Need("arguments", "it only printed its help")
    last = " ".join(done.stdout.strip().rpartition("\n")[2].split())[:200]
    asks = _ASKS_FOR_DATA.search(last) or (_DOES_NOT_EXIST.search(last) and _OF_A_FILE.search(last))
    return Need("data", f"it ended with the words: {conceal(last)}") if asks else None


def is_sketch(entry: Entry, failure: Failure, facts: StartFacts) -> bool:
    """Examples leave things to their reader, and go stale. After their imports, only a sure fault counts."""
    if not entry.example or not failure.frames or failure.frames[0][1] <= len(entry.target.splitlines()):
        return False
    is_sure = failure.kind is Kind.MISSING_MODULE or (is_fault(failure, facts) and is_in_files(failure))
    return not is_sure


def is_in_files(failure: Failure) -> bool:
    """Whether it passed through the project's files, and not only through an example."""
    return any(file and not file.startswith("<") for file, _ in failure.frames)


def was_importing(failure: Failure, root: Path) -> bool:
    """Whether the failure came from an import statement of the entry point."""
    file, line = failure.frames[0] if failure.frames else ("", 0)
    return file.startswith("<") or _line(root, file, line).startswith(("import ", "from "))


def is_fault(failure: Failure, facts: StartFacts) -> bool:
    """Whether no lack of input could cause it."""
    return failure.kind in _ABSENT or facts.shows_drift(failure.message)


def _lacks_a_file(failure: Failure, said: str) -> bool:
    """A package also says of an operator or a registered name that it does not exist."""
    words = re.sub(r" \(\S+:\d+\)$", "", failure.message)
    return bool(_DOES_NOT_EXIST.search(said) and (not failure.inner_frames or _OF_A_FILE.search(words)))


def _speaks_of_gpus(failure: Failure, done: SandboxRun, root: Path) -> bool:
    """The project refuses to go on in its own words, or some function counts the GPUs and finds none."""
    line = _raising_line(failure, root)
    if failure.name in _OF_AN_EMPTY_COUNT:
        words = [line, *_FUNCTION.findall(done.notes.trace or done.stderr)[-1:]]
    else:
        words = [line, failure.exception] if line.startswith(_REFUSALS) else []
    return bool(re.search("(?i)cuda|gpu", " ".join(words)))


def _blames_a_path(failure: Failure, root: Path, *, is_refusal: bool) -> bool:
    """The error names a path that is absent, or the project refuses a folder that holds only a README.

    A look with `os.path.exists` leaves no trace. The script may have been started from its own folder.
    """
    said = failure.message.rpartition(" (")[0]
    folders = [root, *((root / file).parent for file, _ in failure.frames[:1])]

    def is_absent(path: str) -> bool:
        return not any(os.path.exists(folder / path) for folder in folders)

    inside = [path for path in _PATH.findall(said) if (root / path).is_relative_to(root)]
    if re.search(r"\bexists?\b", said) and any(map(is_absent, inside)):
        return True
    has_folder = any(os.path.isdir(root / path) for path in inside)
    return is_refusal and (has_folder or any(map(is_absent, _PATH_OF_DATA.findall(said))))


def _absent_settings(command: str, root: Path) -> str | None:
    """Docs go stale. The code may look for such a file from any folder, and leave no trace of it."""
    named = [path for path in _PATH_OF_SETTINGS.findall(command) if ".." not in path]
    named = [path for path in named if not os.path.exists(root / path)]
    files = [str(file) for each in walk(root, depth=8, folders=2000) for file in each] if named else []
    return next((path for path in named if not any(file.endswith(f"/{path}") for file in files)), None)


def _own_line(failure: Failure, root: Path) -> str:
    """A bare `assert os.path.isdir(path)` says what is missing only in its code."""
    line = _raising_line(failure, root)
    return line if re.search(r"^assert|argv|environ\[", line) else ""


def _raising_line(failure: Failure, root: Path) -> str:
    """The project's own line that raised it, if one did. A package such as absl may only have called it."""
    is_projects = failure.kind is Kind.OWN_CODE or failure.raised_in_project
    return _line(root, *failure.frames[-1]) if is_projects else ""


def _shown(path: str, root: Path) -> str:
    return conceal(os.path.relpath(path, root) if Path(path).is_relative_to(root) else path)


def _line(root: Path, file: str, line: int) -> str:
    return linecache.getline(str(root / file), line).strip() if file else ""
