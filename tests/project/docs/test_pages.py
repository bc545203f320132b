import subprocess
import sys

import pytest


def fence(*lines):
    return "\n".join(["```bash", *lines, "```\n"])


def hinted(repo, files):
    return [hint.name for hint in repo.read({"requirements.txt": "base"} | files).hints]


OLD = "pip install old==1.4"


@pytest.mark.parametrize(
    "text",
    [
        f"<!--\n{fence(OLD)}\nPython 3.6\n-->",
        f"Text <!-- `{OLD}` on CUDA 9.0 --> goes on.",
        f"<!-- never closed\n\n{fence(OLD)}",
        f"~~`{OLD}`~~",
        f"[//]: # ({OLD})",
        fence(f"# {OLD}", "true # conda create -n x python=3.6"),
        fence(f"echo 'a && {OLD}'".replace("==1.4", "")),
        fence("cat > notes <<EOF", "pip install old", "EOF"),
        f"Do NOT run this, it breaks the code:\n\n{fence(OLD)}",
        f"> **Warning:** don't use the following command. It is kept for reference.\n\n{fence(OLD)}",
        f"The command below no longer works:\n{fence(OLD)}",
        f"You should not run:\n\n    {OLD}",
        f"Never do this:\n\n{OLD}",
        f"{fence(OLD)}Do not run the command above.",
        f"### Deprecated\n{fence(OLD)}",
        fence("# Wrong:", OLD),
        fence(f"{OLD}  # do not run this"),
        f"Do not run `{OLD}`.",
        f"Please avoid\n`{OLD}`.",
        f"Do not install it with `{OLD}`.",
        f"`{OLD}` will break the build.",
    ],
)
def test_comments_and_warnings_give_nothing(repo, text):
    project = repo.read({"README.md": f"# Install\n{fence('pip install six')}\n{text}\n"})
    assert [found.name for found in (*project.requirements, *project.optional)] == ["six"]
    assert (project.pythons, project.mentions, project.cuda_hints) == ((), (), ())


@pytest.mark.parametrize(
    "text",
    [
        f"Don't forget to run:\n{fence('pip install new')}",
        f"Do not run this as root:\n{fence('pip install new')}",
        f"To avoid conflicts, run:\n{fence('pip install new')}",
        f"If you don't use conda:\n{fence('pip install new')}",
        f"If this does not work, try:\n{fence('pip install new')}",
        f"This is broken. Instead:\n{fence('pip install new')}",
        f"Do not run this:\n{fence(OLD)}Run this:\n{fence('pip install new')}",
        f"Do not run this:\n\n{OLD}\n\nThe right one:\n\npip install new",
        fence("# wrong", OLD, "# right", "pip install new"),
        f"Use `pip install new` instead of `{OLD}`.",
        f"Do not run `{OLD}`; run `pip install new`.",
        "If `pip install new` does not work, ask us.",
        "Do you have it? If not: `pip install new`",
        "Comments start with `<!--`. Run `pip install new`.",
    ],
)
def test_a_negative_word_is_not_always_a_warning(repo, text):
    assert hinted(repo, {"README.md": text}) == ["new"]


@pytest.mark.parametrize(
    "text",
    [
        "1. First:\n   ```\n   pip install new\n   ```",
        "> ~~~sh\n> pip install new\n> ~~~",
        "<details>\n<summary>More</summary>\n```\npip install new\n```\n</details>",
        "<pre>\npip install new\n</pre>",
        "Run `pip install\nnew` first.",
        "| Linux | pip install new |",
        fence("me@box:~$ sudo -H pip3 install new>=1.2", "It's done (1 package)"),
        fence("python get.py <your folder>", "!pip install new"),
        fence("echo 'a # b' && pip install \\ ", "  # why", "  new"),
        fence("a | b | c", "pip install new", "d > e"),
        fence("conda run -n x pip install new $(python list other things)"),
        fence("echo déjà {😀", "pip install new"),
    ],
)
def test_ways_to_write_a_command(repo, text):
    assert hinted(repo, {"README.md": text}) == ["new"]


RST = """
    =====
    Title
    =====

    Install
    ~~~~~~~

    .. code-block:: bash
       :linenos:

       # the package
       pip install -r requirements.txt

    Then the solver::

      pip install solver

    .. pip install hidden

    ..
       Python 3.6

       pip install hidden

    Viewer
    ~~~~~~

    Run ``pip install viewer`` on Python 3.9.
"""


@pytest.mark.parametrize("name", ["README.rst", "README.txt", "README"])
def test_restructured_and_plain_text(repo, name):
    project = repo.read({name: RST, "requirements.txt": "base"})
    assert [(found.name, found.origin.line) for found in project.requirements] == [
        ("base", 1),
        ("solver", 16),
    ]
    assert [(offer.name, offer.origin.line) for offer in project.optional] == [("viewer", 28)]
    assert [python.specifier for python in project.pythons] == ["==3.9.*"]


def test_a_dockerfile_in_each_of_its_forms(repo):
    dockerfile = """
        # FROM python:3.6
        ARG V=2
        ENV NAME second
        LABEL about=it's
        RUN ["pip", "install", \\
             "first>=1"]
        RUN --mount=type=cache,target=/c ["/bin/bash", "-c", "cd / && pip install $NAME==$V"]
        RUN <<EOF
        pip install third
        EOF
        RUN ["pip", "install", 4]
        CMD ["pip", "install", "never"]
    """
    project = repo.read({"Dockerfile": dockerfile, "requirements.txt": "base"})
    found = [(repo.line(hint), hint.origin.line) for hint in project.hints]
    assert (found, project.pythons) == ([("first>=1", 5), ("second==2", 7), ("third", 9)], ())


SCRIPT = """
    #!/bin/bash
    VERSION=${VERSION:-3.9}
    TOOLS="six tqdm"
    unused() { pip install unused; }
    main() {
        conda create -y -n demo python=$VERSION
        pip install jax==0.4.20 $TOOLS  # not old==1
    }
    main "$@"
    echo "pip install said"
    if [ -n "$ROCM" ]; then pip install branch; fi
    command -v tool || pip install fallback
    touch ran
"""


@pytest.mark.parametrize(
    "line", ["bash tools/install.sh", "./tools/install.sh -y", "cd tools && source install.sh"]
)
def test_an_install_script_is_read_and_not_run(repo, line):
    project = repo.read({"README.md": fence(line), "tools/install.sh": SCRIPT})
    assert repo.lines() == ["jax==0.4.20", "six", "tqdm"]
    assert [(p.specifier, str(p.origin)) for p in project.pythons] == [("==3.9.*", "tools/install.sh:6")]
    assert [offer.name for offer in project.optional] == ["branch", "fallback"]
    assert project.files == ("tools/install.sh",)
    assert not list(repo.root.rglob("ran"))


def test_a_script_follows_its_own_folders_and_scripts(repo):
    script = """
        cd "$(dirname "$0")/.."
        git clone https://h.test/other && cd other && pip install -r requirements.txt && cd ..
        (cd ops && pip install -e .)
        pip install -r reqs/main.txt
        bash tools/setup_more.sh
    """
    files = {"tools/setup.sh": script, "tools/setup_more.sh": "pip install more\nbash tools/setup.sh"}
    files |= {"requirements.txt": "a==1", "reqs/main.txt": "a==2", "ops/setup.py": "setup(name='ops')"}
    lines = repo.lines(files | {"README.md": fence("cd tools", "sh setup.sh")})
    assert lines == ["a==2", "-e ops @ ops", "more"]


def test_a_script_is_as_optional_as_the_line_that_runs_it(repo):
    readme = fence("pip install -r requirements.txt") + "For training:\n" + fence("bash install.sh")
    project = repo.read({"README.md": readme, "requirements.txt": "base", "install.sh": "pip install x"})
    assert [[r.name for r in found] for found in (project.requirements, project.optional)] == [
        ["base"],
        ["x"],
    ]


@pytest.mark.parametrize(
    "line", ["bash ../install.sh", "bash {outside}", "bash setup.sh", "bash download.sh", "cat install.sh"]
)
def test_scripts_that_are_not_followed(repo, line):
    outside = repo.root.parent / "install.sh"
    outside.write_text("pip install x")
    (repo.root / "setup.sh").symlink_to(outside)
    files = dict.fromkeys(("download.sh", "install.sh"), "pip install x")
    assert hinted(repo, files | {"README.md": "# Install\n" + fence(line.format(outside=outside))}) == []


def test_the_parsers_are_imported_only_when_there_is_something_to_parse(repo):
    repo.write({"requirements.txt": "six"})
    code = (
        "import pathlib, sys; from provisioner.project.reader import read_project;"
        "read_project(pathlib.Path(sys.argv[1])); print(*sys.modules)"
    )
    modules = subprocess.check_output([sys.executable, "-c", code, repo.root], text=True).split()
    assert not {"markdown_it", "tree_sitter"}.intersection(modules)
