import datetime
from pathlib import Path

import pytest
import tomli

from provisioner.core.errors import ProvisionError
from provisioner.lock.amendments import Action
from provisioner.reconcile import driver, repairs
from provisioner.reconcile.budget import Budget
from provisioner.reconcile.repairs import REPAIRS
from provisioner.reconcile.searches import Searches
from provisioner.tools import index, process
from tests.reconcile import scripted

CASES = tomli.loads(Path(__file__).with_name("scenarios.toml").read_text())


class Shifting(scripted.Tools):
    """Gives a later release each time, unless one is preferred."""

    def resolve(self, question, where):
        self.questions += [question] if question.dependencies else []
        version = question.preferences.get("a", str(len([q for q in self.questions if type(q) is not str])))
        return {"a": scripted.resolved("a", version)}


def test_every_repair_has_a_case():
    assert not {repair.__name__ for repair in REPAIRS} - CASES.keys()


@pytest.mark.parametrize("name", CASES)
def test_scenario(name, tmp_path, monkeypatch):
    case, offered = CASES[name], []

    def watched(repair):
        def call(*arguments):
            for proposal in repair(*arguments):
                offered.append(repair.__name__)
                yield proposal

        return call

    monkeypatch.setattr(repairs, "REPAIRS", tuple(map(watched, REPAIRS)))
    tools = (Shifting if case.get("shifting") else scripted.Tools)(case)
    try:
        lock, report = scripted.run(case, tmp_path, monkeypatch, tools)
    except ProvisionError as error:
        assert error.failure.kind.name == case.get("error"), error
        assert case.get("hint", "") in error.findings[0].remedy
        assert "not_hinted" not in case or case["not_hinted"] not in error.findings[0].remedy
    else:
        made = [f"{a.package}: {a.change}".removeprefix(": ") for a in lock.stacks[-1].entry.amendments]
        assert (made, report.verdict) == (case["amendments"], case.get("verdict", "cpu-verified")), case[
            "why"
        ]
        assert case.get("builds", len(tools.builds)) == len(tools.builds)
        assert case.get("said", "") in " ".join(finding.message for finding in report.findings)
    assert name in offered or name not in {repair.__name__ for repair in REPAIRS}


def test_no_question_is_asked_twice_and_a_pip_repair_leaves_conda_alone(tmp_path, monkeypatch):
    tools = scripted.Tools(CASES["relax_preference"])
    scripted.run(tools.case, tmp_path, monkeypatch, tools)
    assert len(tools.questions) == len(set(tools.questions)) == 4


def test_locking_again_starts_from_what_a_build_showed(tmp_path, monkeypatch):
    first = CASES["take_older_python"]
    case = {"files": first["files"], "earlier": first}
    tools = scripted.Tools(case)
    (stack,) = scripted.run(case, tmp_path, monkeypatch, tools)[0].stacks
    assert [amendment.change for amendment in stack.entry.amendments] == ["Python at most 3.9"]
    assert not any("3.11" in question for question in tools.questions)


@pytest.mark.parametrize("fits", [True, False])
def test_a_missing_package_that_brings_a_second_framework_gets_a_plan_for_both(tmp_path, monkeypatch, fits):
    conflict = {"kind": "PIP_CONFLICT", "packages": ["nvidia-cudnn-cu12"]}
    case = {
        "files": {"requirements.txt": "jax==0.4.28"},
        "pip": [
            {"when": ["robomimic", "jaxlib=="], "unless": ["torch=="] if fits else [], "fails": conflict},
            {"when": ["robomimic"], "gives": {"robomimic": "1", "jax": "0.4.28", "torch": "2.3.0"}},
        ],
        "probe": [{"unless": ["robomimic"], "gives": {"kind": "MISSING_MODULE", "name": "robomimic"}}],
    }
    (stack,) = scripted.run(case, tmp_path, monkeypatch)[0].stacks
    assert ("robomimic" in stack.versions) == ("torch" in stack.entry.plan.frameworks) == fits


def test_an_added_package_that_fails_to_import_inside_another_is_taken_out_again(tmp_path, monkeypatch):
    case = {
        "files": {"requirements.txt": "a"},
        "pip": [{"when": ["psutil"], "gives": {"psutil": "6", "b": "1"}}],
        "probe": [
            {"when": ["psutil"], "gives": {"kind": "RAISED", "packages": ["b"], "module": "psutil"}},
            {"gives": {"kind": "MISSING_MODULE", "name": "psutil"}},
        ],
    }
    (stack,) = scripted.run(case, tmp_path, monkeypatch)[0].stacks
    assert "psutil" not in stack.versions


def test_an_added_package_that_never_resolves_is_given_up(tmp_path, monkeypatch):
    class Endless(scripted.Tools):
        def resolve(self, question, where):
            if "psutil" in question.requirements:
                process.run(["sleep", "30"])
            return super().resolve(question, where)

    monkeypatch.setattr(driver, "_LEAST_TO_RESOLVE", 0.1)
    monkeypatch.setattr(Budget, "left", 0.1)
    case = {
        "files": {"requirements.txt": "a"},
        "pip": [{"when": ["psutil"], "gives": {"psutil": "6"}}],
        "probe": [{"unless": ["psutil"], "gives": {"kind": "MISSING_MODULE", "name": "psutil"}}],
    }
    lock, report = scripted.run(case, tmp_path, monkeypatch, Endless(case))
    assert "psutil" not in lock.stacks[0].versions
    assert any("The time ran out" in each.message for each in report.findings)


def test_a_failed_build_inside_the_environment_is_not_repeated_for_another_date(tmp_path, monkeypatch):
    imports = CASES["build_in_place"]["install"][0]
    compiles = {"fails": {"kind": "BUILD", "packages": ["a"], "versions": {"a": "1"}}}
    case = CASES["build_in_place"] | {"sdists": ["a"], "install": [imports, compiles]}
    tools = scripted.Tools(case)
    with pytest.raises(ProvisionError):
        scripted.run(case, tmp_path, monkeypatch, tools)
    assert len(tools.installs) == 2


def test_an_extra_whose_name_only_resembles_the_module_is_added(tmp_path, monkeypatch):
    case = {
        "files": {"requirements.txt": "a", "requirements-dev.txt": "my-rl-lib"},
        "pip": [{"when": ["my-rl-lib"], "gives": {"my-rl-lib": "3"}}],
        "probe": [{"unless": ["my-rl-lib"], "gives": {"kind": "MISSING_MODULE", "name": "my_rl"}}],
    }
    assert scripted.run(case, tmp_path, monkeypatch)[0].stacks[0].versions["my-rl-lib"] == "3"


def test_the_package_of_the_modules_very_name_comes_first(tmp_path, monkeypatch):
    case = {
        "files": {"requirements.txt": "a", "requirements-dev.txt": "my\nmy-rl"},
        "pip": [{"when": ["my-rl"], "gives": {"my-rl": "3"}}, {"when": ["my"], "gives": {"my": "1"}}],
        "probe": [{"unless": ["my"], "gives": {"kind": "MISSING_MODULE", "name": "my_rl"}}],
    }
    assert "my-rl" in scripted.run(case, tmp_path, monkeypatch)[0].stacks[0].versions


@pytest.mark.parametrize("is_needed", [True, False])
def test_what_came_from_conda_in_place_of_a_source_goes_when_nothing_needs_it(
    tmp_path, monkeypatch, is_needed
):
    first = CASES["take_from_conda"]
    name = "a" if is_needed else "z"
    case = first | {"earlier": first, "files": {"requirements.txt": name}, "pip": [{"gives": {name: "1"}}]}
    (stack,) = scripted.run(case, tmp_path, monkeypatch)[0].stacks
    assert (
        any(each.change.startswith("take from conda-forge") for each in stack.entry.amendments) == is_needed
    )


def test_the_codes_of_actions_in_stored_locks_never_change():
    stored = Path(__file__).with_name("action_codes.txt").read_text().splitlines()
    assert not set(stored) - {f"{action.name} {action.value}" for action in Action}


@pytest.mark.parametrize(
    "change",
    [
        {"files": {"requirements.txt": "a==1\np0==1"}},
        {"files": CASES["leave_out_unused"]["files"] | {"main.py": "import a"}},
        {"pip": [{"when": ["'a==1'"], "fails": CASES["leave_out_unused"]["pip"][0]["fails"]}]},
    ],
    ids=["written by hand", "imported", "needed by another package"],
)
def test_any_other_firm_pin_is_never_left_out(tmp_path, monkeypatch, change):
    with pytest.raises(ProvisionError) as raised:
        scripted.run(CASES["leave_out_unused"] | change, tmp_path, monkeypatch)
    assert raised.value.failure.absent == ("a",)


def test_an_unused_pin_whose_wheel_the_resolver_refuses_gives_way(tmp_path, monkeypatch):
    case = CASES["leave_out_unused"] | {
        "pip": [{"when": ["'a==1'"], "fails": CASES["leave_out_unused"]["pip"][0]["fails"]}],
        "uploads": {"a-1-py3-none-any.whl": datetime.date(2020, 1, 1)},
    }
    (amendment,) = scripted.run(case, tmp_path, monkeypatch)[0].stacks[0].entry.amendments
    assert (amendment.package, amendment.values) == ("a", ("==1", ""))


@pytest.mark.parametrize("users", [{"jax": ["a"]}, {}])
def test_the_framework_moves_only_for_a_package_that_is_built_on_it(tmp_path, monkeypatch, users):
    fails = {"kind": "RAISED", "name": "AttributeError", "packages": ["a"]}
    case = {
        "files": {"requirements.txt": "a==1\njax"},
        "users": users,
        "pip": [{"gives": {"a": "1 2023-03-01"}}],
        "probe": [{"unless": ["'jax': '0.4.6'"], "gives": fails}],
    }
    lock, report = scripted.run(case, tmp_path, monkeypatch)
    expected = ("0.4.6", "cpu-verified") if users else ("0.4.28", "failed")
    assert (lock.stacks[0].versions["jax"], report.verdict) == expected


def test_the_time_of_a_package_that_is_later_than_the_date_is_tried_first(tmp_path, monkeypatch):
    fails = {"kind": "MISSING_NAME", "name": "jax.new", "packages": ["jax", "a"]}
    case = {
        "files": {"requirements.txt": "a\njax"},
        "changed": datetime.date(2023, 5, 1),
        "pip": [{"gives": {"a": "1 2024-09-01"}}],
        "probe": [{"unless": ["'jax': '0.4.3"], "gives": fails}],
    }
    tools = scripted.Tools(case)
    assert scripted.run(case, tmp_path, monkeypatch, tools)[1].verdict == "cpu-verified"
    assert min(stack.entry.plan.as_of for stack in tools.builds) == datetime.date(2023, 5, 31)


def test_a_trial_of_another_date_does_not_ask_conda_again_for_what_moved_to_pip(tmp_path, monkeypatch):
    drift = CASES["move_date"]
    case = CASES["move_all_to_pip"] | {"releases": {"b": drift["releases"]["b"]}, "probe": drift["probe"]}
    tools = scripted.Tools(case)
    (stack,) = scripted.run(case, tmp_path, monkeypatch, tools)[0].stacks
    assert stack.versions["b"] == "2"
    assert len([each for each in tools.questions if each.startswith("[") and "'a" in each]) == 1


@pytest.mark.parametrize(("conditional", "made"), [(False, ["torch"]), (True, [])])
def test_torch_moves_for_a_name_that_the_code_is_sure_to_use(tmp_path, monkeypatch, conditional, made):
    lacking = {"kind": "MISSING_NAME", "name": "torch.new", "packages": ["torch"], "latent": True}
    case = {
        "files": {"requirements.txt": "torch"},
        "uploads": {
            "torch-2.3.0-py3-none-any.whl": datetime.date(2024, 4, 24),
            "torch-2.4.0-py3-none-any.whl": datetime.date(2024, 7, 24),
        },
        "probe": [{"unless": ["'torch': '2.4"], "gives": lacking | {"conditional": conditional}}],
    }
    monkeypatch.setattr(index, "mentions", lambda wheel, _: "2.4.0" in wheel.filename)
    lock, _ = scripted.run(case, tmp_path, monkeypatch)
    assert [each.package for each in lock.stacks[0].entry.amendments] == made


@pytest.mark.parametrize(("lines", "direct"), [(30, ("p1",)), (2, ("p0", "p1"))])
def test_of_a_freeze_only_what_the_project_imports_must_import(tmp_path, monkeypatch, lines, direct):
    files = {"requirements.txt": "".join(f"p{n}==1\n" for n in range(lines)), "main.py": "import p1"}
    entry = scripted.run({"files": files}, tmp_path, monkeypatch)[0].stacks[0].entry
    assert (entry.direct, len(entry.listed)) == (direct, lines - len(direct))


def test_nothing_is_built_for_the_sake_of_another_packages_floor(tmp_path, monkeypatch):
    fails = {"kind": "BUILD", "packages": ["b"], "versions": {"b": "1"}, "modules": ["numpy"]}
    case = CASES["add_floor"] | {
        "pip": [{"when": ["a>=3"], "fails": fails}, {"gives": {"a": "1 2019-01-01"}}]
    }
    tools = scripted.Tools(case)
    assert not scripted.run(case, tmp_path, monkeypatch, tools)[0].stacks[0].entry.amendments
    assert sum("a>=3" in question for question in tools.questions) == 1


def test_the_next_plan_takes_the_framework_that_suits_the_pins(tmp_path, monkeypatch):
    case = {
        "files": {"requirements.txt": "a==1\ntorch>=1.8"},
        "pip": [
            {"when": ["'torch>=1.8'"], "gives": {"torch": "1.12.1"}},
            {"when": ["'torch==2"], "fails": {"kind": "PIP_CONFLICT", "packages": ["a", "torch"]}},
        ],
    }
    entry = scripted.run(case, tmp_path, monkeypatch)[0].stacks[0].entry
    assert entry.plan.frameworks["torch"] == "1.12.1"


def test_a_project_of_2018_gets_a_setuptools_that_can_build(tmp_path, monkeypatch):
    case = {"files": {"requirements.txt": "a"}, "changed": datetime.date(2018, 11, 1)}
    tools = scripted.Tools(case)
    scripted.run(case, tmp_path, monkeypatch, tools)
    assert "'setuptools': datetime.date(2019, 4, 23)" in tools.questions[-1]


def test_a_package_without_a_name_gets_no_build_settings(tmp_path, monkeypatch):
    fails = {"kind": "BUILD", "packages": [""], "versions": {"": ""}, "modules": ["torch"]}
    tools = scripted.Tools(case := {"files": {"requirements.txt": "torch"}, "pip": [{"fails": fails}]})
    with pytest.raises(ProvisionError):
        scripted.run(case, tmp_path, monkeypatch, tools)
    assert not any("build_tools={'':" in question for question in tools.questions)


@pytest.mark.parametrize(("lines", "searches"), [((4, 4, 4), 1), ((4, 5, 4), 2)])
def test_scripts_that_meet_one_error_in_a_package_share_a_search(tmp_path, monkeypatch, lines, searches):
    error = {"kind": "MISSING_MODULE", "name": "gone", "exception": "No gone", "packages": ["a"]}
    met = [error | {"entry": f"s{n}.py", "inner_frames": [("a.py 1", at)]} for n, at in enumerate(lines)]
    case = {"files": {"requirements.txt": "a"}, "pip": [{"gives": {"a": "1"}}], "probe": [{"gives": met}]}
    asked = []
    monkeypatch.setattr(Searches, "search", lambda _, failure, *rest: asked.append(failure))
    assert scripted.run(case, tmp_path, monkeypatch)[1].verdict == "failed"
    assert len(asked) == searches


def test_an_extension_that_does_not_compile_is_tried_once_for_all_scripts(tmp_path, monkeypatch):
    error = {"kind": "MISSING_MODULE", "name": "torch_scatter", "exception": "No", "packages": ["a"]}
    met = [error | {"entry": entry, "inner_frames": [("a.py 1", 4)]} for entry in ("fit.py", "score.py")]
    fails = {"kind": "BUILD", "packages": ["torch-scatter"], "versions": {"torch-scatter": "2"}}
    case = {
        "files": {"requirements.txt": "a==1"},
        "pip": [{"when": ["torch-scatter"], "gives": {"torch-scatter": "2 sdist"}}],
        "install": [{"when": ["torch-scatter"], "fails": fails}],
        "probe": [{"gives": met}],
    }
    tools = scripted.Tools(case)
    assert scripted.run(case, tmp_path, monkeypatch, tools)[1].verdict == "failed"
    assert sum("torch-scatter" in repr(words) for words in tools.installs) == 1


def test_a_short_search_does_not_stand_in_for_a_full_one(tmp_path, monkeypatch):
    error = {"kind": "MISSING_MODULE", "name": "gone", "exception": "No gone", "packages": ["a"]}
    met = [
        error | {"entry": f"s{n}.py", "inner_frames": [("a.py 1", 4)], "conditional": not n} for n in (0, 1)
    ]
    case = {"files": {"requirements.txt": "a"}, "pip": [{"gives": {"a": "1"}}], "probe": [{"gives": met}]}
    asked = []
    monkeypatch.setattr(Searches, "search", lambda _, failure, *rest: asked.append(failure.conditional))
    scripted.run(case, tmp_path, monkeypatch)
    assert asked == [True, False]


@pytest.mark.parametrize(
    "order", [("psutil", "fire", "tqdm", "einops"), ("fire", "tqdm", "einops", "psutil")]
)
def test_a_package_that_does_not_resolve_does_not_spoil_the_others_build(tmp_path, monkeypatch, order):
    def lacking(*names):
        return [{"kind": "MISSING_MODULE", "name": name, "latent": True} for name in order if name in names]

    case = {
        "files": {"requirements.txt": "a"},
        "pip": [
            {"when": ["psutil"], "fails": {"kind": "PIP_CONFLICT", "packages": ["psutil"]}},
            {"when": ["tqdm", "einops"], "gives": {"fire": "1", "tqdm": "1", "einops": "1"}},
            {"when": ["tqdm"], "gives": {"fire": "1", "tqdm": "1"}},
            {"when": ["fire"], "gives": {"fire": "1"}},
        ],
        "probe": [
            {"when": ["einops"], "gives": lacking("psutil")},
            {"when": ["tqdm"], "gives": lacking("psutil", "einops")},
            {"when": ["fire"], "gives": lacking("psutil", "tqdm", "einops")},
            {"gives": lacking(*order)},
        ],
    }
    alone, tools = scripted.ScriptedProof.failures, scripted.Tools(case)
    monkeypatch.setattr(
        scripted.ScriptedProof,
        "failures",
        lambda proof, *rest, **more: [f.with_other_modules(proof.found) for f in alone(proof, *rest, **more)],
    )
    scripted.run(case, tmp_path, monkeypatch, tools)
    added = [{"tqdm", "einops"} & stack.versions.keys() for stack in tools.builds]
    assert {"tqdm", "einops"} in added
    assert {"tqdm"} not in added


@pytest.mark.parametrize("is_sorted", [True, False])
def test_a_short_sorted_freeze_lets_go_of_a_source_that_the_resolver_refuses(
    tmp_path, monkeypatch, is_sorted
):
    pins = sorted((f"{letter}x==1" for letter in "abcdefghijklmno"), reverse=not is_sorted)
    case = {
        "files": {"requirements.txt": "\n".join(pins)},
        "uploads": {"ax-1.tar.gz": datetime.date(2021, 1, 1)},
        "pip": [{"when": ["ax==1"], "fails": {"kind": "PIP_CONFLICT", "packages": ["ax"], "absent": ["ax"]}}],
    }
    if is_sorted:
        (amendment,) = scripted.run(case, tmp_path, monkeypatch)[0].stacks[0].entry.amendments
        assert (amendment.package, amendment.values) == ("ax", ("==1", ""))
    else:
        with pytest.raises(ProvisionError):
            scripted.run(case, tmp_path, monkeypatch)
