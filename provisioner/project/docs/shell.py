"""Splits shell code into commands with tree-sitter's Bash grammar. Nothing is run."""

import bisect
import contextlib
import functools
import re
import shlex
import textwrap
from collections.abc import Iterator
from typing import TYPE_CHECKING

from msgspec import Struct

if TYPE_CHECKING:
    from tree_sitter import Node, Parser

_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=")
_LINE_LIMIT = 5000
_BLOCK_LIMIT = 40_000
"""Longer code is parsed line by line, because the parser is very slow on long invalid code."""
_CONTINUATION = re.compile(r"(?m)(^[ \t]*#.*)|\\[ \t]*(?:[ \t]#.*)?\n(?:[ \t]*#.*\n)*")
_PROMPT = re.compile(
    r"(?m)^[ \t]*(?:(?:[-*+>]|>>|\d+\.|\([\w.-]+\)|(?:\w+@[\w:~/.-]+)?[$%]) +|[!$%](?=[a-z])){1,4}"
)
# Text that is not meant as shell syntax. Docs write `<your data>` and `torch>=2` without quotes, and do not
# mean a redirection.
_NOT_SYNTAX = re.compile(
    r"[^\t\n -~]|(?<!<)<(?:[A-Za-z][^<>\n]{0,200}>(?<! >)|(?![<(]))|>=|(?<=[a-z\]])>(?=\d)"
)
_CHOICES = re.compile(r"(?<= )[\[{](\w[\w.-]*)(?: ?\| ?\w[\w.-]*)+[\]}](?!\S)")
"""Such as `[cora|pubmed]`, of which the first is taken."""
_VARIABLE = re.compile(r"\$(\w+)|\$\{(\w+)(?::?[-=]([^{}\n]{0,200}))?\}")
_WRAPPERS = {"sudo", "env", "time", "nohup", "exec", "export", "RUN"}
_COMMAND_NODES = {"command", "declaration_command", "variable_assignment"}
_BRANCH_NODES = {"if_statement", "case_statement", "while_statement"}


class ShellCommand(Struct, frozen=True):
    line: int
    words: tuple[str, ...]
    """The program and its arguments, without quotes and without a wrapper such as `sudo`."""
    settings: tuple[str, ...] = ()
    """The `NAME=value` words before the program, as they are written."""
    text: str = ""
    """The words as they are written. Empty if the line is not valid shell."""
    conditional: bool = False
    """Whether it may never run, because it is in a branch such as `if` or `||`."""
    is_export: bool = False

    @property
    def program(self) -> str:
        return self.words[0].rpartition("/")[2] if self.words else ""


def parse_commands(
    code: str, first_line: int = 1, variables: dict[str, str] | None = None, *, by_line: bool = False
) -> Iterator[ShellCommand]:
    """Variables that the code sets are filled in and added to `variables`."""
    code, variables = textwrap.dedent(code), {} if variables is None else variables
    # Removed text becomes spaces, so that an offset still tells the line.
    joined = _CONTINUATION.sub(lambda match: match[1] or " " * len(match[0]), code)
    joined = _PROMPT.sub(lambda match: " " * len(match[0]), joined)
    joined = _CHOICES.sub(lambda match: match[1].ljust(len(match[0])), joined)
    whole = None if by_line or len(code) > _BLOCK_LIMIT else _parse(joined)
    if whole and not whole.has_error:
        trees = [(0, whole)]
    else:  # Docs mix commands with their output, so one bad line must not hide the others.
        trees = [(row.start(), _parse(row[0][:_LINE_LIMIT])) for row in re.finditer(".+", joined)]
    line_ends = [end.start() for end in re.finditer("\n", code)]
    for offset, tree in trees:
        indented = tree is not whole and code.startswith(("  ", "\t"), offset)
        for start, written, conditional in _simple_commands(tree, joined, offset):
            line = first_line + bisect.bisect_left(line_ends, start)
            written = [expand(word, variables) for word in written]
            command = _command(line, written, conditional or indented, valid=not tree.has_error)
            if not command.words:
                _assign(command, variables)
            yield command


def expand(text: str, variables: dict[str, str]) -> str:
    """Fills in the variables whose values are known, and the defaults of `${NAME:-default}`."""
    return _VARIABLE.sub(lambda use: variables.get(use[1] or use[2], use[3] or use[0]), text)


@functools.cache
def _parser() -> "Parser":
    import tree_sitter_bash
    from tree_sitter import Language, Parser

    return Parser(Language(tree_sitter_bash.language()))


def _parse(code: str) -> "Node":
    """The parser gets ASCII of the same length, so that its byte offsets are offsets into `code`."""
    return _parser().parse(_NOT_SYNTAX.sub(lambda match: "_" * len(match[0]), code).encode()).root_node


def _simple_commands(tree: "Node", code: str, offset: int) -> Iterator[tuple[int, list[str], bool]]:
    """The offset and the words of each command, and whether it is conditional.

    The body of a function is read where the function is first called.
    """
    pending: list[tuple[Node | None, bool]] = [(tree, False)]
    functions: dict[str, Node] = {}
    while pending:
        node, conditional = pending.pop()
        if node is None:
            yield offset, ["popd"], conditional
        elif node.type == "function_definition":
            functions[(node.named_children[0].text or b"").decode()] = node.named_children[-1]
        elif node.type in _COMMAND_NODES:
            for start, words in _words(node, code, offset):
                yield start, words, conditional
                pending += [(functions.pop(words[0]), conditional)] if words[0] in functions else []
        elif node.type != "heredoc_body":
            if node.type == "subshell":  # A `cd` lasts only until the closing parenthesis.
                yield offset, ["pushd", "."], conditional
                pending.append((None, conditional))
            children, branch = [], conditional or node.type in _BRANCH_NODES
            for child in node.children:
                children.append((child, branch))
                branch |= node.type == "list" and child.type in ("||", "test_command")
            pending += reversed(children)


def _words(node: "Node", code: str, offset: int) -> list[tuple[int, list[str]]]:
    """The grammar sometimes runs a command on into the next line, which is split off again here."""
    commands: list[tuple[int, list[str]]] = []
    end = 0
    for part in [node] if node.type == "variable_assignment" else node.children:
        start = offset + part.start_byte
        if not commands or "\n" in code[end:start]:
            commands.append((start, []))
        words, touching, end = commands[-1][1], start == end, offset + part.end_byte
        words.append((words.pop() if touching and words else "") + code[start:end][:_LINE_LIMIT])
    return commands


def _command(line: int, written: list[str], conditional: bool, *, valid: bool) -> ShellCommand:
    start = next((n for n, word in enumerate(written) if not _is_prefix(word)), len(written))
    settings = tuple(filter(_ASSIGNMENT.match, written[:start]))
    text = " ".join(written[start:]) if valid else ""
    words = tuple(part for word in written[start:] for part in _unquoted(word))
    return ShellCommand(line, words, settings, text, conditional, written[0] == "export")


def _is_prefix(word: str) -> bool:
    return word in _WRAPPERS or word.startswith("-") or bool(_ASSIGNMENT.match(word))


def _assign(command: ShellCommand, variables: dict[str, str]) -> None:
    for setting in command.settings:
        name, _, value = " ".join(_unquoted(setting)).partition("=")
        is_known = not command.conditional and re.fullmatch(r"[\w.,:/+=@ -]{1,200}", value)
        variables[name] = value if is_known else f"${name}"


def _unquoted(word: str) -> list[str]:
    """The words that the shell makes of this one. A command substitution stays as it is written."""
    with contextlib.suppress(ValueError):
        return [word] if re.search(r"[$<]\(|`", word) else shlex.split(word)
    return [word]
