"""Seeded properties of the reader of docs. DOCS_EXAMPLES sets how many examples each one tries."""

import os
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from provisioner.project.code.entries import find_entries
from provisioner.project.reader import read_project

seeded = settings(
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=int(os.environ.get("DOCS_EXAMPLES", 25)),
    suppress_health_check=list(HealthCheck),
)
COMMANDS = [
    "pip install torch==1.4.0 -f https://h.test/cu101",
    "pip install -r more.txt",
    "conda create -n x python=3.7 cudatoolkit=10.1",
    "cd tools && pip install -e .",
    "export PYTHONPATH=tools",
    "python train.py --fast",
    "bash tools/setup.sh",
    "uv sync --extra gpu",
]
SENTENCES = ["Python 3.12 is not supported.", "Do not run this:", "## Requirements", "- numpy>=1.2"]
PIECES = [
    *COMMANDS,
    *SENTENCES,
    *"\n\n\n\t \0\"'`\\#$(){}[]<>|&;=*~é😀",
    *(
        "\n```\n",
        "\n~~~~\n",
        "\n===\n",
        "\n    ",
        "::\n\n  ",
        "\n.. ",
        "<!--",
        "-->",
        "<h2>",
        "\\\n",
        "<<E\n",
    ),
    *("\nRUN ", '\nRUN ["', '"]\n', "\nARG A=", "${A:-", "$(", "if ", "; then ", "; fi", "f() {", "bash -c "),
    *("cd ", "popd", "git clone ", "pip install ", "python -m ", "sudo ", "export ", " @ ", "-e ", "../"),
]
FILES = {
    "requirements.txt": "six",
    "more.txt": "tqdm",
    "train.py": "",
    "tools/setup.py": "setup(name='tools')",
    "tools/setup.sh": "pip install scripted",
}


def read(root, files):
    for name, text in (FILES | files).items():
        Path(root, name).parent.mkdir(exist_ok=True)
        Path(root, name).write_text(text, encoding="utf-8")
    return read_project(Path(root)), find_entries(Path(root), [], {})


@pytest.mark.parametrize("name", ["README.md", "README.rst", "Dockerfile", "install.sh"])
@seeded
@given(pieces=st.lists(st.sampled_from(PIECES) | st.text(max_size=5), max_size=40))
def test_no_text_crashes_the_reader(name, pieces):
    with tempfile.TemporaryDirectory() as root:
        project, _ = read(root, {"README": "bash install.sh", name: "".join(pieces)})
    assert not any(found.firm for found in (*project.hints, *project.pythons))


@pytest.mark.parametrize(
    ("name", "page", "line", "comment", "choices"),
    [
        ("README.md", "# Install\n\n{}\n", "{}", "<!-- {} -->", COMMANDS + SENTENCES),
        ("README.md", "# Install\n```\n{}\n```\n", "{}", "# {}", COMMANDS),
        ("README.rst", "Install\n=======\n\n{}\n", "{}", ".. {}", COMMANDS + SENTENCES),
        ("README.rst", "Install::\n\n{}\n", "  {}", "  # {}", COMMANDS),
        ("Dockerfile", "FROM base\n{}\n", "RUN {}", "# RUN {}", COMMANDS),
        ("install.sh", "set -e\n{}\n", "{}", "# {}", COMMANDS),
    ],
    ids=["html", "fence", "rst", "rst-code", "dockerfile", "script"],
)
@seeded
@given(data=st.data())
def test_a_line_in_a_comment_has_no_effect(name, page, line, comment, choices, data):
    """The page reads the same as with an empty line there."""
    lines = data.draw(st.lists(st.sampled_from(choices), min_size=1, max_size=6))
    chosen = data.draw(st.integers(0, len(lines) - 1))

    def files(replacement):
        rows = [replacement if number == chosen else line.format(each) for number, each in enumerate(lines)]
        runner = {"README": "bash install.sh"} if name == "install.sh" else {}
        return runner | {name: page.format("\n\n".join(rows))}

    with tempfile.TemporaryDirectory() as root:
        assert read(root, files(comment.format(lines[chosen]))) == read(root, files(""))
