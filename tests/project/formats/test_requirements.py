import time

import pytest

from provisioner.project.formats.pip_spec import parse_requirement
from provisioner.project.model import Origin

SETUP = "from setuptools import setup\nsetup(name='own', extras_require={'plots': ['seaborn']})"


@pytest.mark.parametrize(
    ("written", "read"),
    [
        ("Ml_Collections >= 0.1  # why", "ml-collections>=0.1"),
        ("lib[Cuda12_pip, b]==1.2+CU113", "lib[b,cuda12-pip]==1.2+cu113"),
        ("lib==1 ; python_version<'3.9'", 'lib==1; python_version < "3.9"'),
        ("lib==1 \\\n  --hash=sha256:ab \\\n  --hash=sha256:cd\n  # via other", "lib==1"),
        ("lib>=1.7.*", "lib>=1.7"),
        ("git+https://h.test/a/b.git@v1", "@ git+https://h.test/a/b.git@v1"),
        ("git+git@h.test:a/b.git", "@ git+ssh://git@h.test/a/b.git"),
        ("lib[x]@git+ssh://git@h.test/b@v1", "lib[x] @ git+ssh://git@h.test/b@v1"),
        (
            "-e git+https://h.test/b#egg=A_b[x]&subdirectory=s",
            "-e a-b[x] @ git+https://h.test/b#subdirectory=s",
        ),
        ("https://h.test/a.zip ; os_name=='posix'", '@ https://h.test/a.zip; os_name == "posix"'),
        (
            "http://h.test/a_b-1%2Bcu11-py3-none-any.whl",
            "a-b==1+cu11 @ http://h.test/a_b-1%2Bcu11-py3-none-any.whl",
        ),
    ],
)
def test_forms_of_a_line(repo, written, read):
    assert repo.lines({"requirements.txt": written}) == [read]


def test_includes_constraints_and_indexes(repo):
    project = repo.read(
        {
            "requirements.txt": "-r lists/a.txt\n-i https://h.test/whl/cu113\n-f wheels\n--pre\nlast",
            "lists/a.txt": "\nfirst\n--constraint=../pins.txt\n-rb.txt\n-r b.txt",
            "lists/b.txt": "second",
            "pins.txt": "bound<2",
            "wheels/empty": "",
        }
    )
    assert [str(found.origin) for found in project.requirements] == [
        "lists/a.txt:1",
        "lists/b.txt:1",
        "requirements.txt:5",
    ]
    assert [(repo.line(found), found.firm) for found in project.constraints] == [("bound<2", True)]
    assert [index.url for index in project.indexes] == ["https://h.test/whl/cu113", str(repo.root / "wheels")]
    assert [hint.version for hint in project.cuda_hints] == ["11.3"]
    assert project.files == ("requirements.txt", "lists/a.txt", "pins.txt", "lists/b.txt")
    assert "--pre is ignored" in project.notes[0].message


@pytest.mark.parametrize(
    "line", ["-e .[plots]", ".[plots]", "own[plots]", "-e git+https://h.test/o#egg=own[plots]"]
)
def test_a_requirement_on_the_project_gives_its_extras(repo, line):
    project = repo.read({"requirements.txt": line, "setup.py": SETUP})
    assert project.installable
    assert [found.name for found in project.requirements] == ["seaborn"]


def test_local_packages(repo):
    files = {"requirements.txt": "-e ./libs/a[x]\n./-odd", "libs/a/setup.py": "", "-odd/setup.py": ""}
    assert repo.lines(files) == ["-e [x] @ libs/a", "@ ./-odd"]


def test_a_freeze_from_another_machine(repo):
    text = (
        "a @ file:///croot/a_167/work\nb @ file:///C:/b/work\n-e /home/nobody/c\npkg-resources==0.0.0\nd==1"
    )
    project = repo.read({"requirements.txt": text})
    assert [(repo.line(found), found.firm) for found in project.requirements] == [
        ("a", False),
        ("b", False),
        ("d==1", True),
    ]
    assert [note.severity for note in project.notes] == ["info", "warning", "info"]


def test_python_is_not_a_package(repo):
    project = repo.read({"requirements.txt": "python==3.8.5"})
    assert (project.requirements, project.pythons[0].specifier) == ((), "==3.8.*")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_files_as_windows_saves_them(repo, encoding):
    text = "# café\r\nNumPy\N{NO-BREAK SPACE}== 1.2 \r\n"
    assert repo.lines({"Requirements.txt": text.encode(encoding)}) == ["numpy==1.2"]


def test_every_wrong_line_is_reported(repo):
    lines = [
        "a=1",
        "-r gone.txt",
        "--frobnicate",
        "-e ./gone",
        "b; nonsense",
        "-f",
        "c d",
        "-r requirements.txt",
    ]
    lines += ["e; os_name == 'x --pre'", "-r https://h.test/r.txt", "f @ https://h.test/a b", "-i 'open"]
    findings = repo.errors({"requirements.txt": "\n".join(lines)})
    assert [found.message.split(":")[1] for found in findings] == [str(n + 1) for n in range(len(lines))]
    assert all(found.remedy for found in findings)


def test_messages_hold_no_credentials(repo):
    assert "hunter2" not in str(repo.errors({"requirements.txt": "a b https://me:hunter2@h.test/x"}))


def test_limits(repo):
    chain = {f"{n}.txt": f"-r {n + 1}.txt" for n in range(40)}
    assert "32 deep" in repo.errors(chain, path="0.txt")[0].message
    assert "10 MB" in repo.errors({"requirements.txt": b"#" * 10_000_001})[0].message
    assert "not text" in repo.errors({"requirements.txt": b"a\0b"})[0].message
    assert len(repo.errors({"requirements.txt": "a b\n" * 5000})) == 101


def test_a_long_file_is_read_quickly(repo):
    start = time.process_time()
    assert len(repo.lines({"requirements.txt": "".join(f"lib{n}=={n}\n" for n in range(5000))})) == 5000
    assert time.process_time() - start < 5


def test_a_lower_bound_that_is_a_word_admits_every_release():
    found = parse_requirement("jax[cuda]>=latest", Origin("requirements.txt"))
    assert (found.name, found.extras, found.specifier) == ("jax", ("cuda",), "")
