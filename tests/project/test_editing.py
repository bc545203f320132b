import codecs

import pytest

from provisioner.project import file_editor
from provisioner.project.file_editor import NotEditable, edited

REQUIREMENTS = """\
# Training
-r base.txt
NumPy==1.24  # pinned for scipy
git+https://example.invalid/numpy.git
ray[tune]>=2 ; python_version >= "3.9"
tqdm \\
    >=4
"""
PYPROJECT = """\
[project]
name = "mine"  # ours
dependencies = [
    # Arrays
    "numpy==1.24",  # pinned
    "tqdm",
]

[tool.black]
line-length = 100
"""
ENVIRONMENT = """\
name: mine
dependencies:
  # Tools
  - conda-forge::ffmpeg=4  # for videos
  - pip
  - pip:
      - tqdm  # bars
variables:
  A: b
"""


@pytest.mark.parametrize(
    ("edit", "text", "name", "spec", "old", "new"),
    [
        (file_editor.in_requirements, REQUIREMENTS, "six", "six", ">=4\n", ">=4\nsix\n"),
        (file_editor.in_requirements, REQUIREMENTS, "numpy", "numpy<2", "NumPy==1.24", "numpy<2"),
        (file_editor.in_requirements, REQUIREMENTS, "ray", "ray==2.9", "ray[tune]>=2 ;", "ray[tune]==2.9;"),
        (file_editor.in_requirements, REQUIREMENTS, "tqdm", None, "tqdm \\\n    >=4\n", ""),
        (file_editor.in_pyproject, PYPROJECT, "six", "six", '"tqdm",\n', '"tqdm",\n    "six",\n'),
        (file_editor.in_pyproject, PYPROJECT, "numpy", "numpy<2", "numpy==1.24", "numpy<2"),
        (file_editor.in_pyproject, PYPROJECT, "tqdm", None, '    "tqdm",\n', ""),
        (
            file_editor.in_pyproject,
            '[tool.poetry.dependencies]\na = "^1"  # c\n',
            "b",
            "b>=2",
            "c\n",
            'c\nb = ">=2"\n',
        ),
        (file_editor.in_pipfile, '[packages]\na = "*"  # c\nb = "*"\n', "b", None, 'b = "*"\n', ""),
        (file_editor.in_conda_section, ENVIRONMENT, "jq", "jq", "  - pip\n", "  - pip\n  - jq\n"),
        (
            file_editor.in_conda_section,
            ENVIRONMENT,
            "ffmpeg",
            "ffmpeg=6",
            "conda-forge::ffmpeg=4",
            "ffmpeg=6",
        ),
        (file_editor.in_pip_section, ENVIRONMENT, "six", "six", "bars\n", "bars\n      - six\n"),
        (file_editor.in_pip_section, ENVIRONMENT, "tqdm", None, "  - pip:\n      - tqdm  # bars\n", ""),
        (
            file_editor.in_pip_section,
            "dependencies:\n- jq\n",
            "six",
            "six",
            "jq\n",
            "jq\n- pip\n- pip:\n  - six\n",
        ),
    ],
)
@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.encode(),
        lambda text: codecs.BOM_UTF8 + text.replace("\n", "\r\n").encode(),
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    ],
    ids=["plain", "windows", "powershell"],
)
def test_an_edit_changes_one_entry_and_nothing_else(edit, text, name, spec, old, new, saved):
    assert old in text
    assert edited(saved(text), edit, name, spec) == saved(text.replace(old, new))


def test_a_last_line_without_its_end_and_a_foreign_byte_are_kept():
    assert edited(b"tqdm # caf\xe9", file_editor.in_requirements, "six", "six") == b"tqdm # caf\xe9\nsix\n"


@pytest.mark.parametrize(
    ("edit", "text"),
    [
        (file_editor.in_requirements, "tqdm==4 \\\n  --hash=sha256:00\n"),
        (file_editor.in_pyproject, '[project]\nname = "a"\ndynamic = ["dependencies"]\n'),
        (file_editor.in_conda_section, "dependencies: [jq]\n"),
    ],
)
def test_what_cannot_be_edited_is_refused(edit, text):
    with pytest.raises(NotEditable):
        edited(text.encode(), edit, "six", "six")
