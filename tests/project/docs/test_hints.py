import pytest

from provisioner.project.docs.prose import cuda_versions, releases
from provisioner.project.formats.pythons import minor_range

README = """
    Tested with Python 3.7. First pip install the requirements.
    ```
    $ conda create -n x python=3.8.13 toolkit=11.3 -c lab -y && conda activate x
    FLAG=1 python -m pip install -U pip "lib[gpu]>=1.2" other==2+cu113 \\
        -f https://h.test/links  # on Linux
    ```
    Or run `uv pip install lib[tpu]` and wait.
"""
DOCKERFILE = """
    ARG CUDA=12.1.0
    FROM nvidia/cuda:${CUDA}-devel
    RUN apt-get install -y git && \\
        # the rest
        pip3 install --no-cache-dir last $UNSET > /dev/null
"""


def test_install_lines_are_hints(repo):
    project = repo.read({"README.md": README, "Dockerfile": DOCKERFILE, "requirements.txt": "a"})
    assert [(hint.name, str(hint.origin)) for hint in project.hints] == [
        ("toolkit", "README.md:3"),
        ("lib", "README.md:4"),
        ("other", "README.md:4"),
        ("lib", "README.md:7"),
        ("last", "Dockerfile:5"),
    ]
    assert not any(hint.firm for hint in project.hints + project.pythons)
    assert [wish.specifier for wish in project.pythons] == ["==3.8.*", "==3.7.*"]
    assert [hint.version for hint in project.cuda_hints] == ["11.3", "12.1"]
    assert not project.indexes


def test_install_lines_stand_in_for_a_dependency_file(repo):
    project = repo.read({"README.md": README})
    assert repo.lines() == ["lib[gpu]>=1.2", "other==2+cu113"]
    assert not any(found.firm for found in project.requirements + project.conda)
    assert (project.files, project.channels, len(project.indexes)) == (("README.md",), ("lab",), 1)


@pytest.mark.parametrize(
    ("text", "specifiers"),
    [
        ("requires **Python 3.10+**", [">=3.10"]),
        ("Python >= 3.8, < 3.11", [">=3.8,<3.11"]),
        ("Python 3.8-3.9 (not yet 3.10)", [">=3.8,<3.10"]),
        ("python 3.7 or 3.8", [">=3.7,<3.9"]),
        ("Python 3.9 or later", [">=3.9"]),
        ("uv venv --python 3.11", ["==3.11.*"]),
        ("FROM lab/image:1.0-py310", ["==3.10.*"]),
        ("see lib/python3.6/site.py or opencv-python==3.4", []),
        ("It does not support Python 3.12.", ["!=3.12.*"]),
        ("It doesn't work with Python 3.11 or 3.12.", ["!=3.11.*,!=3.12.*"]),
        ("**Python 3.12** is not supported. Use Python 3.10.", ["==3.10.*", "!=3.12.*"]),
        ("Python 3.12 is not supported yet", ["<3.12"]),
        ("Python 3.12+ is currently unsupported", ["<3.12"]),
        ("Python 3.7 and older are no longer supported", [">=3.8"]),
        ("Python 3.6-3.7 won't work", ["!=3.6.*,!=3.7.*"]),
        ("Python 3.12 has not been tested", []),
        ("If you do not use Python 3.10, expect trouble", []),
        ("If Python 3.10 does not work, ask us", []),
    ],
)
def test_python_in_prose(repo, text, specifiers):
    assert [
        wish.specifier for wish in repo.read({"README.md": text, "requirements.txt": ""}).pythons
    ] == specifiers


@pytest.mark.parametrize(
    ("text", "found"), [("3.10.4\n3.9", ["==3.10.*"]), ("cpython@3.11", ["==3.11.*"]), ("my-env", [])]
)
def test_python_version_file(repo, text, found):
    project = repo.read({".python-version": text, "requirements.txt": ""})
    assert [wish.specifier for wish in project.pythons if wish.firm] == found


@pytest.mark.parametrize(
    ("written", "widened"),
    [(">3.8.1,<3.11.4", ">=3.8,<3.12"), ("~=3.8.2", "==3.8.*"), ("~=3.8", ">=3.8,<4"), ("!=3.9.7", "")],
)
def test_python_ranges_cover_whole_minor_versions(written, widened):
    assert minor_range(written) == widened


@pytest.mark.parametrize(
    ("text", "versions"),
    [
        ("CUDA 11.6+ or CUDA Toolkit 12", ["11.6", "12"]),
        ("lib[cuda11_pip] from /whl/cu92 and /usr/local/cuda-10.1", ["11", "9.2", "10.1"]),
        ("--device cuda:8 with CUDA_VISIBLE_DEVICES=10, cuDNN 8.9", []),
        ("CUDA 12 is not supported, so take CUDA 11.8", ["11.8"]),
    ],
)
def test_cuda_in_prose(text, versions):
    assert list(cuda_versions(text)) == versions


def test_a_readme_in_mixed_encodings_still_gives_hints(repo):
    readme = b"Needs Python 3.9.\n" + "More words.".encode("utf-16-le")
    assert repo.read({"README.md": readme, "requirements.txt": "a"}).pythons[0].specifier == "==3.9.*"


@pytest.mark.parametrize(
    ("text", "found"),
    [
        (
            "Tested with [Lib](https://h.test) 1.7 and other==0.8.1.",
            [("lib", "==1.7.*", False), ("other", "==0.8.1", True)],
        ),
        ("- Lib >= 1.7", [("lib", ">=1.7", False)]),
        ("Lib 1.x, or Other v2.1 or later", [("lib", "==1.*", False), ("other", ">=2.1", False)]),
        ("FROM lab/lib:1.12.0-gpu", [("lib", "==1.12.0", True)]),
        ("Lib 2.0 is not supported, and it does not run on Other 1.0", []),
        ("see lib-1.2.zip, up 3.5%", []),
    ],
)
def test_releases_in_prose(text, found):
    assert list(releases(text)) == found


def test_with_nothing_listed_the_known_imports_are_the_requirements(repo):
    files = {
        "train.py": "import torch, yaml, timm, stranger, os, helper",
        "helper.py": "",
        "README": "Needs timm==0.3.2.",
    }
    assert repo.lines(files) == ["timm==0.3.2", "torch", "pyyaml"]
    assert "without them: stranger." in repo.read().notes[0].message
    assert "no dependency file" in repo.errors({"train.py": "import yaml"})[0].message


@pytest.mark.parametrize(("line", "more"), [("", []), ("from . import logger", ["tensorflow"])])
def test_a_second_framework_counts_only_if_a_script_reaches_it(repo, line, more):
    files = {"train.py": "import torch, parts.used", "parts/used.py": line}
    assert repo.lines(files | {"parts/logger.py": "import tensorflow"}) == [*more, "torch"]
