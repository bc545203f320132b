import ast
import shutil
import subprocess

import pytest
import yaml
from hypothesis import example, given, settings
from hypothesis import strategies as st

from provisioner.core import render
from tests.exports.support import TEXT

texts = st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\0"))


@given(texts)
@example("\x7f\x85\u2028\U0001f600")
def test_yaml(text):
    assert yaml.safe_load(f"key: {render.quote_yaml(text)}") == {"key": text}


@given(texts)
@example(TEXT + "\\{")
def test_python_is_one_line_without_a_brace(text):
    quoted = render.quote_python(text)
    assert ast.literal_eval(quoted) == text and not {"{", "\n"} & set(quoted)


@pytest.mark.skipif(not shutil.which("lua"), reason="needs lua")
@settings(max_examples=20, deadline=None)
@given(texts)
@example(TEXT + "\n1\r")
def test_lua(text):
    program = f"io.write({render.quote_lua(text)})".encode()
    assert subprocess.run(["lua", "-"], input=program, capture_output=True).stdout.decode() == text


@given(texts)
def test_a_comment_stays_on_its_line(text):
    assert len(f"# {render.comment(text)}".splitlines()) == 1


def test_docker_expands_nothing():
    assert render.quote_docker('$A "b" \\') == '"\\$A \\"b\\" \\\\"'
