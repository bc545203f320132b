"""Renders the templates. Each quoting filter makes any text one literal word in its language."""

import functools
import json
import re
import shlex
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import jinja2


def render(name: str, /, **values: object) -> str:
    return template(name).render(values)


def template(name: str) -> "jinja2.Template":
    return engine().get_template(f"{name}.j2")


def quote_fish(value: object) -> str:
    return "'" + re.sub(r"(['\\])", r"\\\1", str(value)) + "'"


def quote_csh(value: object) -> str:
    """Uses backslashes, as quotes neither stop `!` nor keep a run of spaces through backticks."""
    escaped = re.sub(r"([^\w/.\n\x80-\U0010ffff-])", r"\\\1", str(value))
    return escaped.replace("\n", "'\\\n'") or "''"


def quote_lua(value: object) -> str:
    return '"' + re.sub(r'["\\\x00-\x1f\x7f]', lambda found: f"\\{ord(found[0]):03}", str(value)) + '"'


def quote_docker(value: object) -> str:
    """For ENV, which cannot hold a line break."""
    return '"' + re.sub(r'(["\\$])', r"\\\1", str(value)) + '"'


def quote_sbatch(value: object) -> str:
    """For an #SBATCH line, which cannot hold a line break."""
    text = str(value)
    return text if shlex.quote(text) == text else '"' + re.sub(r'(["\\])', r"\\\1", text) + '"'


def quote_python(value: object) -> str:
    """On one line, and without `{`: Apptainer would replace `{{ name }}` anywhere in its file."""
    return ascii(str(value)).replace("{", r"\x7b")


def quote_yaml(value: object) -> str:
    """Quotes like JSON, and also escapes the characters that YAML forbids or reads as a line break."""
    text = json.dumps(str(value), ensure_ascii=False)
    return "".join(each if each.isprintable() else f"\\U{ord(each):08x}" for each in text)


def comment(value: object) -> str:
    """Makes text safe inside a one-line comment: it cannot end the line or continue it."""
    return "".join(each if each.isprintable() else " " for each in str(value)).rstrip("\\ ")


@functools.cache
def engine() -> "jinja2.Environment":
    """The Jinja engine. It is slow to import, so a caller may load it early while it waits for a program."""
    from importlib import resources

    import jinja2

    folder = resources.files("provisioner.templates")
    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(lambda name: folder.joinpath(name).read_text(encoding="utf-8")),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["sh"] = lambda value: shlex.quote(str(value))
    environment.filters["fish"] = quote_fish
    environment.filters["csh"] = quote_csh
    environment.filters["lua"] = quote_lua
    environment.filters["docker"] = quote_docker
    environment.filters["sbatch"] = quote_sbatch
    environment.filters["python"] = quote_python
    environment.filters["yaml"] = quote_yaml
    environment.filters["comment"] = comment
    # A JSON string is also a YAML scalar and a TOML basic string.
    environment.filters["quoted"] = lambda value: json.dumps(str(value), ensure_ascii=False)
    return environment
