"""The one reader of docs. It gives a page's text and commands, and those of the scripts that it runs."""

import contextlib
import json
import os
import re
import shlex
from collections.abc import Callable, Iterable
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from provisioner.core.files import decode
from provisioner.project.collector import plain
from provisioner.project.docs.markup import Block, parse_blocks
from provisioner.project.docs.shell import ShellCommand, expand, parse_commands
from provisioner.project.docs.surroundings import Surroundings, warns_against_code, warns_against_span
from provisioner.project.docs.working_folder import WorkingFolder
from provisioner.project.formats.lists import is_our_own
from provisioner.project.layout import is_inside
from provisioner.project.model import Origin

DOCKERFILE = re.compile(r"dockerfile([._-].*)?|.*\.dockerfile")
_SIZE_LIMIT = 500_000
_ROW_LIMIT = 2000
_SCRIPT_LIMIT = 100
_NUMBERED = re.compile(r"\W*(?:step\s*)?(?:\d+|[a-h](?=[.)]))\b", re.IGNORECASE)
_SPAN = re.compile(r"`+([^`]+)`+|<(?:code|pre)>([^<]+)")
_ROW = re.compile(r"(?:`[^`\n]*(?:\n[^`\n]*)?`|\\\n|.)+")
"""A line of a paragraph. A backslash or an open span of code continues it."""
_COMMENT = re.compile(r"(?:^|\s)#(.*)")
_RUNS_SCRIPT = re.compile(
    r"(?:^(?=\S*/)|^\. |\b(?<!\.)(?:(?:ba|z)?sh|source|sbatch) (?:-\S+ )*)(\S+\.(?:sh|slurm|sbatch))(?!\S)"
)
_PROGRAM = re.compile(
    r"(?:pip|python)[\d.]*|uv|conda|(?:micro)?mamba|poetry|pdm|pipenv"
    r"|cd|git|(?:ba)?sh|.*\.(?:sh|py)|torchrun|accelerate|deepspeed|streamlit|gradio"
)
_EXEC_FORM = re.compile(r'(?im)^([ \t]*RUN[ \t]+)(?:--\S+[ \t]+)*(\[\s*"(?:.*\\\n){0,100}.*\])[ \t]*$')


class Line(Struct, frozen=True):
    origin: Origin
    text: str
    context: Surroundings


class Command(Struct, frozen=True):
    shell: ShellCommand
    origin: Origin
    context: Surroundings
    folders: tuple[str, ...]
    """Where it may be run, likeliest first and relative to the root. Docs often leave out a `cd`."""
    in_script: bool

    def locate(self, root: Path, written: str, exists: Callable[[Path], bool]) -> tuple[str, str] | None:
        """Finds what a path in the command refers to.

        Returns the working folder and the path from the root.
        """
        paths = ((folder, os.path.normpath(os.path.join(folder, written))) for folder in self.folders)
        return next(
            ((folder, path) for folder, path in paths if is_inside(path) and exists(root / path)), None
        )


class Page(Struct):
    """The text, commands and code of a page, without comments or code that the text warns against."""

    lines: list[Line] = []
    commands: list[Command] = []
    code: list[Block] = []


def read_page(root: Path, path: Path, *, script_depth: int = 3, folder: str = ".") -> Page:
    """`script_depth` is how far scripts that run other scripts are followed. Commands start in `folder`."""
    reader, text = _PageReader(root, os.path.relpath(path, root), script_depth, folder), page_text(path)
    if DOCKERFILE.fullmatch(path.name.lower()):
        reader.read_dockerfile(text)
    else:
        reader.read_blocks(list(parse_blocks(text, markdown=path.suffix.lower().startswith(".m"))))
    return reader.page


def page_text(path: Path) -> str:
    """Empty for a file that cannot be read, or that provision wrote."""
    with contextlib.suppress(OSError), path.open("rb") as stream:
        text = plain(decode(stream.read(_SIZE_LIMIT)))
        return "" if is_our_own(text) else text
    return ""


class _PageReader:
    def __init__(self, root: Path, file: str, script_depth: int, folder: str) -> None:
        self.root, self.file, self.script_depth = root, file, script_depth
        self.page, self.context, self.folder = Page(), Surroundings(file), WorkingFolder(root, folder)
        self.headings: list[Block] = []
        self.lead: list[str] = []
        """The lines of text since the last heading or code."""
        self.scripts: set[str] = set()

    def read_dockerfile(self, text: str) -> None:
        """ARG and ENV become assignments, and the other instructions are read as shell commands."""
        text = _EXEC_FORM.sub(_shell_form, text)
        text = re.sub(r"(?im)^[ \t]*(?:ARG|ENV)[ \t]+(\w+)[= ]", r"\1=", text)
        text = re.sub(r"(?im)^[ \t]*RUN(?=\s)(?: +<<-?['\"]?\w+['\"]? *$)?", "RUN", text)
        variables: dict[str, str] = {}
        commands = list(parse_commands(text, 1, variables, by_line=True))
        self._add_commands(commands, self.context, self.folder)
        self._add_lines(expand(text, variables), 1, code=True)

    def read_blocks(self, blocks: list[Block]) -> None:
        blocks = [block for block in blocks if block.text.strip()]
        for number, block in enumerate(blocks):
            if block.kind == "heading":
                self._read_heading(block)
            elif block.kind == "paragraph":
                self._read_paragraph(block)
            else:
                if not _is_warned_against(blocks, number):
                    self._read_code(block)
                self.lead = []

    def _read_heading(self, heading: Block) -> None:
        self.headings = [*(outer for outer in self.headings if outer.level < heading.level), heading]
        is_step = _NUMBERED.match(re.sub(r"<[^<>]*>", "", heading.text))
        own = self.headings[-2:] if is_step else [heading]
        title = re.sub(r"<[^<>]*>", "", " ".join(each.text[:_ROW_LIMIT] for each in own)).lower()
        self.context, self.lead = Surroundings(self.file, own[0].line, title, heading.line), []
        self.folder.here = self.folder.start
        self._add_lines(f"# {heading.text}", heading.line)

    def _read_paragraph(self, paragraph: Block) -> None:
        """Plain text has no markup for code, so each line that starts with a known program is a command."""
        line, before = paragraph.line, ""
        for row in _ROW.findall(paragraph.text):
            unlinked = re.sub(r"\]\([^()]*\)", "]", row)
            commands = [] if _SPAN.search(row[:_ROW_LIMIT]) else list(parse_commands(unlinked, line))
            if commands and (commands[0].settings or _PROGRAM.fullmatch(commands[0].program)):
                if not warns_against_code("".join(self.lead[-1:])):
                    self._read_code(Block("code", line, row))
                    self.lead = []
            else:
                self._read_sentence(row[:_ROW_LIMIT], line, before, commands)
            line, before = line + row.count("\n") + 1, row

    def _read_sentence(self, row: str, line: int, before: str, unmarked: list[ShellCommand]) -> None:
        words = _SPAN.sub("", row).lower()
        has_words = bool(re.search("[a-z]", words))
        if has_words:
            self.lead = [*self.lead[-2:], words]
            self.context = replace(self.context, block=line, lead=" ".join(self.lead))
        context = replace(
            self.context, comment=words.strip(), in_sentence=has_words and not _NUMBERED.match(row)
        )
        visible = row
        commands: list[ShellCommand] = []
        for span in _SPAN.finditer(row):
            if warns_against_span(f"{before} {row[: span.start()]}", row[span.end() :]):
                visible = visible.replace(span[0], "")
            else:
                commands += parse_commands(re.sub(r"\\?\n", " ", span[1] or span[2]), line)
        if any(_PROGRAM.fullmatch(command.program) for command in commands if command.words[1:]):
            self.lead = []
        # In "Usage: python train.py and wait", nothing shows where the command ends, so it gets no `text`.
        if not re.search(r"\b(?:not|never|don.t)\b", words):
            commands += [replace(command, text="") for command in unmarked]
        self._add_commands(commands, context, self.folder)
        self._add_lines(visible, line)

    def _read_code(self, block: Block) -> None:
        rows, comments = block.text.split("\n"), _comments(block.text)
        warned = {number for number, comment in enumerate(comments) if warns_against_code(comment)}
        for command in parse_commands(block.text, block.line):
            if (number := command.line - block.line) not in warned:
                self._add_commands([command], replace(self.context, comment=comments[number]), self.folder)
        text = "\n".join("" if number in warned else row for number, row in enumerate(rows))
        self.page.code.append(replace(block, text=text))
        self._add_lines(text, block.line, code=True)

    def _add_lines(self, text: str, first_line: int, *, code: bool = False) -> None:
        for number, row in enumerate(text.split("\n"), first_line):
            row = _COMMENT.sub("", row[:_ROW_LIMIT]) if code else row[:_ROW_LIMIT]
            self.page.lines.append(Line(Origin(self.file, number), row, self.context))

    def _add_commands(
        self, commands: Iterable[ShellCommand], context: Surroundings, folder: WorkingFolder, depth: int = 0
    ) -> None:
        for shell in commands:
            origin = Origin(folder.script or self.file, shell.line)
            own = replace(context, in_branch=context.in_branch or shell.conditional)
            command = Command(shell, origin, own, folder.candidates(), bool(folder.script))
            self.page.commands.append(command)
            folder.follow(shell)
            if depth < self.script_depth:
                self._follow_script(command, folder, depth + 1)

    def _follow_script(self, command: Command, folder: WorkingFolder, depth: int) -> None:
        words = command.shell.words
        if command.shell.program in ("sh", "bash") and words[2:] and re.fullmatch(r"-\w*c", words[1]):
            inner = (replace(each, line=command.shell.line) for each in parse_commands(words[2]))
            self._add_commands(inner, command.context, folder, depth)
            return
        run = _RUNS_SCRIPT.search(" ".join(words)[:_ROW_LIMIT])
        written = run[1] if run else ""
        here, script = command.locate(self.root, written, self._is_own_file) or ("", "")
        if script and script not in self.scripts and len(self.scripts) < _SCRIPT_LIMIT:
            self.scripts.add(script)
            text, inside = page_text(self.root / script), WorkingFolder(self.root, here, script)
            comments = _comments(text)
            for shell in parse_commands(text):
                if not warns_against_code(comment := comments[shell.line - 1]):
                    context = replace(command.context, comment=f"{command.context.comment} {comment}".strip())
                    self._add_commands([shell], context, inside, depth)

    def _is_own_file(self, path: Path) -> bool:
        """A link that leads out of the project is not followed."""
        return os.path.isfile(path) and path.resolve().is_relative_to(self.root.resolve())


def _is_warned_against(blocks: list[Block], number: int) -> bool:
    """Whether the text just before or just after a block of code says not to run it."""
    before = [block.text for block in blocks[max(0, number - 1) : number] if block.kind != "code"]
    after = [block.text for block in blocks[number + 1 : number + 2] if block.kind == "paragraph"]
    return any(warns_against_code(text[-_ROW_LIMIT:]) for text in before) or any(
        warns_against_code(text[:_ROW_LIMIT], above=True) for text in after
    )


def _comments(code: str) -> list[str]:
    """For each line, its own comment and the comment lines above it, back to the last empty line."""
    found, above, in_comment = [], "", False
    for row in code.lower().split("\n"):
        own = "".join(_COMMENT.findall(row[:_ROW_LIMIT]))
        was_in_comment, in_comment = in_comment, row.lstrip().startswith("#")
        if in_comment or not row.strip():
            above, own = f"{above if was_in_comment and in_comment else ''}{own}"[-_ROW_LIMIT:], ""
        found.append(f"{above}{own}".strip())
    return found


def _shell_form(run: re.Match[str]) -> str:
    """Turns `RUN ["pip", "install", "six"]` into `RUN pip install six`, on as many lines."""
    with contextlib.suppress(ValueError, TypeError, RecursionError):
        return run[1] + shlex.join(json.loads(run[2].replace("\\\n", ""))) + "\n" * run[0].count("\n")
    return run[0]
