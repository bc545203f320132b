"""Which package is added for something that is missing. Each project is of 2024-06-01."""

import pytest

from provisioner.core.errors import SourceUnavailable
from provisioner.lock.amendments import Action, Amendment
from tests.reconcile import scripted

WHEEL = "truename-1-py3-none-any.whl"
IN_CONDA = ["site-packages/thing/__init__.py", "site-packages/truename-1.dist-info/METADATA"]
UPLOADED = scripted.TODAY.replace(year=2020)


def lacking(kind, name, until, **fields):
    return [{"unless": [until], "gives": {"kind": f"MISSING_{kind}", "name": name} | fields}]


def module_case(**changes):
    """`thing` is in conda-forge's python-thing, and in PyPI's truename."""
    return {
        "files": {"requirements.txt": "a"},
        "offers": {"python-thing": ["1 2020-01-01 python"]},
        "uploads": {WHEEL: UPLOADED},
        "holds": {"python-thing-1": IN_CONDA, WHEEL: ["thing/__init__.py"]},
        "conda": [{"when": ["python-thing"], "gives": {"python-thing": "1 python", "mended": "1"}}],
        "pip": [{"when": ["truename"], "gives": {"truename": "1", "mended": "1"}}],
        "probe": [
            {"when": ["truename"]},
            *lacking("MODULE", "thing", "python-thing"),
        ],
    } | changes


@pytest.fixture
def changes(tmp_path, monkeypatch):
    def run(case):
        (stack,) = scripted.run(case, tmp_path, monkeypatch)[0].stacks
        assert all(each.is_well_formed for each in stack.entry.amendments)
        return [each.change for each in stack.entry.amendments]

    return run


FROM_CONDA = ["add the conda package python-thing"]
WITH_MPI = {"python-thing": ["1 2020-01-01 python mpich"], "mpich": ["4 2020-01-01"]}
LATE = {"python-thing": ["1 2024-12-01 python"]}
MODULES = {
    "PyPI's, under the name in conda's metadata": ({}, ["add truename"]),
    "no wheel": ({"uploads": {}}, FROM_CONDA),
    "the wheel is of a later day": ({"uploads": {WHEEL: scripted.TODAY}}, FROM_CONDA),
    "PyPI's namesake is another package": (
        {"holds": {"python-thing-1": IN_CONDA, WHEEL: ["other.py"]}},
        FROM_CONDA,
    ),
    "it needs a native library": ({"offers": WITH_MPI}, FROM_CONDA),
    "the wheel brings that library": (
        {
            "offers": WITH_MPI,
            "holds": {"python-thing-1": IN_CONDA, WHEEL: ["thing.py", "x.libs/libmpi.so.1"]},
        },
        ["add truename"],
    ),
    "conda's does not solve": (
        {"offers": WITH_MPI, "conda": [{"when": ["python-thing"], "fails": {"kind": "CONDA_CONFLICT"}}]},
        ["add truename"],
    ),
    "conda's would bring a framework": (
        {
            "offers": WITH_MPI,
            "conda": [{"when": ["python-thing"], "gives": {"python-thing": "1 pytorch", "pytorch": "2"}}],
        },
        ["add truename"],
    ),
    "an empty submodule has the name": (
        {"files": {"requirements.txt": "a", ".gitmodules": "path = Thing"}},
        [],
    ),
    "only PyPI has the name": ({"offers": {}, "uploads": {"thing-1-py3-none-any.whl": UPLOADED}}, []),
    "it is younger than the project": ({"offers": LATE, "uploads": {WHEEL: scripted.TODAY}}, []),
    "conda-forge took it up late": ({"offers": LATE}, ["add truename"]),
    "late, and PyPI had only its source": (
        {"offers": LATE, "uploads": {"truename-0.5.tar.gz": UPLOADED}},
        ["add truename"],
    ),
    "late, and PyPI's namesake was another package then": (
        {"offers": LATE, "holds": {"python-thing-1": IN_CONDA, WHEEL: ["other.py"]}},
        [],
    ),
    "its files lack the module": ({"holds": {"python-thing-1": ["site-packages/things.py"]}}, []),
    "the module is the project's": ({"probe": lacking("MODULE", "thing", "true", in_project=True)}, []),
    "the project's pin comes first": (
        {"files": {"requirements.txt": "a", "requirements-dev.txt": "truename<2"}},
        ["add truename<2"],
    ),
}


@pytest.mark.parametrize("name", MODULES)
def test_the_provider_of_a_module(changes, name):
    differences, expected = MODULES[name]
    assert changes(module_case(**differences)) == expected


def test_a_scikit_that_the_readme_lists_holds_the_module_with_its_short_name(changes):
    case = {
        "files": {"requirements.txt": "a", "README.md": "# Prerequisites\n\n* scikit-trees\n"},
        "pip": [{"when": ["scikit-trees"], "gives": {"a": "1", "scikit-trees": "1"}}],
        "probe": lacking("MODULE", "sktrees", "scikit-trees"),
    }
    assert changes(case) == ["add scikit-trees"]


def test_only_the_requirement_that_is_missed_is_taken_from_an_extra_and_before_the_catalog(changes):
    extras = [{"package": "a", "name": "all", "requirements": ["b", "pyyaml<6"]}]
    case = {
        "files": {"requirements.txt": "a"},
        "pip": [{"when": ["pyyaml<6"], "gives": {"a": "1", "pyyaml": "5"}}],
        "probe": lacking("MODULE", "yaml", "pyyaml", packages=["a"], extras=extras),
    }
    assert changes(case) == ["add pyyaml<6"]


def test_of_two_extras_the_one_with_the_modules_own_name_comes_first(changes):
    extras = [{"package": "a", "name": name, "requirements": [name]} for name in ("sim-py", "sim")]
    case = {
        "files": {"requirements.txt": "a"},
        "pip": [{"when": [f"'{name}'"], "gives": {"a": "1", name: "1"}} for name in ("sim-py", "sim")],
        "probe": lacking("MODULE", "sim", "sim", packages=["a"], extras=extras),
    }
    assert changes(case) == ["add sim"]


def native_case(kind, name, **more):
    return {
        "files": {"requirements.txt": "a"},
        "offers": {"tool": ["1.0 2019-01-01", "2.0 2023-01-01", "3.0 2024-12-01"]},
        "holds": {f"tool-{n}.0": ["bin/tool", "bin/other", f"lib/libtool.so.{n}0"] for n in (1, 2, 3)},
        "conda": [{"when": ["tool"], "gives": {"tool": "2.0"}}],
        "pip": [{"when": ["requirements=('a'"], "gives": {"a": "1"}}],
        "probe": lacking(kind, name, "tool", packages=["a"]),
    } | more


@pytest.mark.parametrize(
    ("kind", "name", "spec"),
    [
        ("PROGRAM", "tool", "tool <3"),
        ("LIBRARY", "libtool.so", "tool"),
        ("LIBRARY", "libtool.so.30", "tool"),
        ("LIBRARY", "libtool.so.10", "tool ==1.0"),
        ("LIBRARY", "libtool.so.1", None),
        ("PROGRAM", "other", None),
        ("PROGRAM", "--help", None),
    ],
)
def test_the_provider_of_a_library_or_a_program(changes, kind, name, spec):
    assert changes(native_case(kind, name)) == ([f"add the conda package {spec}"] if spec else [])


def test_a_dockerfile_names_the_package_of_a_program_with_another_name(changes):
    files = {"requirements.txt": "a", "Dockerfile": "FROM ubuntu\nRUN apt-get install -y tool-utils\n"}
    assert changes(native_case("PROGRAM", "other", files=files)) == ["add the conda package tool <3"]


def test_a_file_list_that_cannot_be_read_is_no_error_and_proves_nothing(changes, monkeypatch):
    def refuse(url):
        raise SourceUnavailable("Cannot read it.")

    monkeypatch.setattr("provisioner.resolve.providers.contents", type("Gone", (), {"files_of": refuse}))
    assert changes(native_case("PROGRAM", "tool")) == []


EXTRA = {
    "files": {"requirements.txt": "a"},
    "pip": [
        {"when": ["requirements=('a'", "c>=1"], "gives": {"a": "1", "c": "1"}},
        {"when": ["requirements=('a'"], "gives": {"a": "1"}},
        {"when": ["c>=1"], "gives": {"c": "1"}},
    ],
    "probe": [
        {
            "unless": ["'c'"],
            "gives": {"kind": "RAISED", "extras": [{"package": "a", "name": "x", "requirements": ["c>=1"]}]},
        }
    ],
}


@pytest.mark.parametrize("first", [EXTRA, native_case("PROGRAM", "tool")], ids=["extra", "conda"])
@pytest.mark.parametrize(("requirement", "count"), [("a", 1), ("z", 0)])
def test_locking_again_keeps_an_addition_as_long_as_its_user(changes, first, requirement, count):
    case = first | {"earlier": first, "files": {"requirements.txt": requirement}, "probe": []}
    assert len(changes(case)) == count


def readme_case(text, **more):
    files = {"requirements.txt": "a", "README.md": f"# Install\n\n{text}\n"}
    return native_case("PROGRAM", "tool", files=files, probe=[]) | more


@pytest.mark.parametrize(
    ("text", "spec"),
    [
        ("```\nsudo apt-get update && sudo apt-get -y install tool=1:2.0 unheard-of\n```", "tool <3"),
        ("    apt install \\\n      libtool20-dev:amd64", "tool"),
        ("If you want videos:\n\n    apt install tool", None),
        ("Do not run this:\n\n    apt install tool", None),
        ("    apt remove tool", None),
        ("    apt install ./tool.deb $TOOL", None),
    ],
)
def test_the_apt_lines_of_the_docs(changes, text, spec):
    assert changes(readme_case(text)) == ([f"add from conda {spec}"] if spec else [])


@pytest.mark.parametrize("name", ["gcc", "clang", "cuda-toolkit", "nvidia-driver", "openmpi", "git"])
def test_apt_brings_no_compiler_driver_or_everyday_tool(changes, name):
    case = readme_case(
        f"    apt install {name}",
        offers={name: ["1 2019-01-01"]},
        holds={f"{name}-1": [f"bin/{name}"]},
        conda=[{"when": [name], "gives": {name: "1"}}],
    )
    assert changes(case) == []


def test_a_package_of_apt_that_does_not_solve_is_left_out_and_the_others_are_kept(changes):
    case = readme_case("    apt install bad tool")
    case["offers"] |= {"bad": ["1 2019-01-01"]}
    case["holds"] |= {"bad-1": ["bin/bad"]}
    case["conda"].insert(0, {"when": ["bad"], "fails": {"kind": "CONDA_CONFLICT"}})
    assert changes(case) == ["add from conda tool <3"]


@pytest.mark.parametrize(
    ("action", "values"),
    [
        (Action.ADD_EXTRA, ("a @ https://example.org/a.whl",)),
        (Action.ADD_EXTRA, ("--index-url=x",)),
        (Action.ADD_EXTRA, ("a", "b")),
        (Action.ADD_EXTRA, ("a\n-e .",)),
        (Action.ADD_EXTRA, ()),
        (Action.ADD_NATIVE, ("other::a",)),
        (Action.ADD_NATIVE, ("a", "<2[channel=other]")),
        (Action.ADD_NATIVE, ()),
    ],
)
def test_a_lock_can_name_only_a_package_and_its_versions(action, values):
    assert not Amendment(action, "a", values).is_well_formed
