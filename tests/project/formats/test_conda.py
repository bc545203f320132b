import pytest


def specs(project):
    return [(found.channel, found.name, found.version, found.build, found.firm) for found in project.conda]


def test_a_written_environment(repo):
    text = """
        name:
        channels: [conda-forge, nodefaults]
        dependencies:
          - python=3.10
          - pip>=21
          - lab::Lib=1.2
          - other >= 1.1
          - built=1.2=cuda_0
          - pywin32  # [win]
          - pip:
              - -f https://h.test/links
              - -r more.txt
              - thing[x]==2
        variables:
          LEVEL: 1.10
    """
    project = repo.read({"environment.yml": text, "more.txt": "more"})
    assert specs(project) == [
        ("lab", "lib", "1.2.*", "", True),
        ("", "other", ">=1.1", "", True),
        ("", "built", "==1.2", "cuda_0", True),
    ]
    assert [str(found.origin) for found in project.requirements] == ["more.txt:1", "environment.yml:13"]
    assert [(wish.specifier, wish.firm, wish.origin.line) for wish in project.pythons] == [
        ("==3.10.*", True, 4)
    ]
    assert (project.channels, project.variables) == (("conda-forge",), (("LEVEL", "1.10"),))


def test_an_export_is_firm_only_in_its_python(repo):
    text = r"""
        dependencies:
          - python=3.9.18=h1aa4202_0
          - vc=14.2=h21ff451_1
          - pip:
              - thing==2
        prefix: C:\Users\me\envs\x
    """
    project = repo.read({"environment.yml": text})
    assert specs(project) == [("", "vc", "==14.2", "h21ff451_1", False)]
    assert not project.requirements[0].firm
    assert [(wish.specifier, wish.firm) for wish in project.pythons] == [("==3.9.*", True)]


@pytest.mark.parametrize(
    ("text", "firm"),
    [
        ("dependencies: [ca-certificates=2023.1, openssl=3.0, lib=1.2]", False),
        ("dependencies: [python=3.9, lib=1.2]\nprefix: /home/me/x", True),
    ],
)
def test_exports_without_build_strings(repo, text, firm):
    assert {found.firm for found in repo.read({"environment.yml": text}).conda} == {firm}


def test_a_package_list_saved_as_requirements(repo):
    project = repo.read({"requirements.txt": "python=3.8.5=h1_0\nlib=1.2=py38_0\nthing=2.0=pypi_0"})
    assert specs(project) == [("", "lib", "==1.2", "py38_0", False)]
    assert [repo.line(found) for found in project.requirements] == ["thing==2.0"]


def test_every_wrong_entry_is_reported(repo):
    text = """
        dependencies:
          - lib=>1
          - git+https://h.test/a
          - npm: [a]
          - pip: [a=1]
          - [nested]
        channels: [--offline]
        variables: {A: "x\\ny"}
    """
    assert repo.error_places({"environment.yml": text}) == [f"environment.yml:{n}" for n in range(2, 9)]


@pytest.mark.parametrize(
    "text", ["", "- a", "name: x", "dependencies: [a", "dependencies: *gone", "a: \x07", "[" * 999]
)
def test_files_that_are_not_environments(repo, text):
    assert repo.error_places({"environment.yml": text})[0].startswith("environment.yml:")


def test_aliases_work_but_may_not_explode(repo):
    assert repo.lines({"environment.yml": "x: &x [a]\ndependencies:\n- pip: *x"}) == ["a"]
    rows = [
        "a0: &a0 [x]",
        *(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]" for n in range(12)),
        "dependencies: *a12",
    ]
    assert "Aliases expand" in repo.errors({"environment.yml": "\n".join(rows)})[0].message
