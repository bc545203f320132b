"""The Python examples among a page's blocks of code."""

import re
import textwrap
from collections.abc import Iterator, Sequence

from msgspec import Struct

from provisioner.project.code.syntax import parse
from provisioner.project.docs.markup import Block

_MOST_CODE = 10_000
_IMPORT = re.compile(
    r"^(?:>>> )?(import [\w., ]+$|from \w[\w.]* import (?:\([^()]*\)|[\w*, ]+$))", re.MULTILINE
)
_PROMPTED = re.compile(r"^(?:>>>|\.\.\.) (.*)", re.MULTILINE)


class Example(Struct, frozen=True):
    line: int
    imports: str
    code: str
    """All of it, without the prompts and the output of an interactive session. It may not be valid."""


def find_examples(blocks: Sequence[Block]) -> Iterator[Example]:
    """Only a block that imports something counts."""
    for block in blocks:
        if block.language in ("", "python", "python3", "py", "pycon"):
            # An import that is still indented is under a condition, or in a function.
            bare = textwrap.dedent(re.sub(r"#.*", "", block.text))
            found = _IMPORT.findall("\n".join(row.rstrip() for row in bare.split("\n")))
            if statements := list(filter(_is_python, found)):
                yield Example(block.line - 1, "\n".join(statements), _program(block.text))


def _is_python(statement: str) -> bool:
    """A template may say `import necessary packages`."""
    try:
        return bool(parse(statement))
    except SyntaxError:
        return False


def _program(text: str) -> str:
    code = textwrap.dedent(text[:_MOST_CODE])
    return "\n".join(_PROMPTED.findall(code)) if re.search("(?m)^>>> ", code) else code
