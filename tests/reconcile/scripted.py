"""Runs the real stages, driver and repairs against tools that answer from a script.

A script is a list of rules. The first whose `when` texts all occur in the question, and whose `unless` texts
do not, answers it: with `fails`, a failure's fields, or with `gives`.
"""

import datetime
from types import SimpleNamespace

import msgspec
from msgspec.structs import replace

from provisioner.context import Context
from provisioner.core import versions
from provisioner.core.errors import SourceUnavailable, Unresolvable
from provisioner.core.failures import Extra, Failure, Kind, Stage, Test
from provisioner.core.report import Report
from provisioner.core.settings import load_settings
from provisioner.envs import inventory, missed_imports
from provisioner.install import environment, pip_layer
from provisioner.project.reader import read_project
from provisioner.reconcile import proofs
from provisioner.reconcile.goal import Goal, Resolution
from provisioner.reconcile.reconciler import reconcile
from provisioner.request.model import Overrides
from provisioner.resolve import lock_stages, source_builds
from provisioner.target.host import Gpu, Host
from provisioner.tools import git, index, wheels
from provisioner.tools.conda import contents
from provisioner.tools.conda.mamba import CondaRecord
from provisioner.tools.private_packages import PrivatePackages
from provisioner.tools.pylock import Resolved
from provisioner.tools.uv import BuiltWheel
from provisioner.verify.start.starter import UsersCommand

HOST = Host(name="local", arch="x86_64", glibc="2.28")
A100 = replace(HOST, driver="535.104.05", gpus=(Gpu(name="A100", compute_capability="8.0"),))
TODAY = datetime.date(2025, 1, 1)


def failure(fields, **more):
    plain = {key: tuple(value) if isinstance(value, list) else value for key, value in fields.items()}
    plain |= {"extras": tuple(msgspec.convert(fields.get("extras", []), list[Extra]))}
    return Failure(**plain | {"kind": Kind[fields["kind"]]} | more)


def answer(rules, question):
    text = repr(question)
    for rule in rules:
        if all(word in text for word in rule.get("when", ())) and not any(
            word in text for word in rule.get("unless", ())
        ):
            if "fails" not in rule:
                return rule.get("gives", {})
            found = failure(rule["fails"])
            raise (SourceUnavailable if found.kind is Kind.NETWORK else Unresolvable)(
                found.message or "As scripted.", failure=found
            )
    return {}


def conda_record(name, about):
    """`about` is a version, then optionally a date, then the packages that it needs."""
    version, *rest = about.split()
    day = datetime.datetime.fromisoformat(rest.pop(0)) if rest and rest[0][0] == "2" else None
    stamp = int(day.timestamp()) if day else 0
    file = f"{name}-{version}-0.conda"
    return CondaRecord(
        name, version, "0", "linux-64", file, md5="0" * 32, timestamp=stamp, depends=tuple(rest)
    )


def resolved(name, about):
    """`about` is a version, then optionally `sdist` or a date."""
    version, _, more = about.partition(" ")
    file = f"{name}-{version}" + (".tar.gz" if more == "sdist" else "-py3-none-any.whl")
    day = datetime.date.fromisoformat(more) if more[:1] == "2" else None
    return Resolved(name=name, version=version, file=file, sha256="0" * 64, uploaded=day)


class Tools:
    """Stands for mamba and uv, as resolvers and as installers."""

    index_url, notes = "http://127.0.0.1:9", ()

    def __init__(self, case):
        self.case, self.questions, self.private = case, [], PrivatePackages()
        self.builds, self.installs = [], []

    def solve(self, specs, channels, platform):
        self.questions.append(repr(specs))
        given = {"python": specs[0].partition("=")[2] + ".0"} | answer(self.case.get("conda", ()), specs)
        return [conda_record(*item) for item in given.items()]

    def channel_url(self, channel):
        return f"{self.index_url}/{channel}"

    def search(self, names, channels, platform):
        offered = self.case.get("offers", {})
        return [conda_record(name, about) for name in names for about in offered.get(name, ())]

    def resolve(self, question, where):
        if not question.dependencies:
            return {name: resolved(name, about) for name, about in self.case.get("alone", {}).items()}
        self.questions.append(repr((question, where)))
        pins = {name: pin[2:] for name, pin in map(versions.split, question.requirements) if pin[:2] == "=="}
        given = self.newest(question, where) | pins | answer(self.case.get("pip", ()), (question, where))
        return {name: resolved(name, about) for name, about in given.items()}

    def newest(self, question, where):
        """Of each package in `releases`, the newest that the question admits. Release N is of 2020 + N."""
        bounds = [versions.split(line) for line in (*question.requirements, *question.constraints)]
        return {
            name: version
            for name, listed in self.case.get("releases", {}).items()
            for version in listed
            if 2020 + int(version) <= where.as_of.year
            or any(other == name for other, bound in bounds if bound)
            if all(versions.admits(bound, version) for other, bound in bounds if other == name)
        }

    def users(self, question, where):
        return self.case.get("users", {})

    def install(self, lines, where, *options, env=None):
        self.installs.append(question := (lines, where, options))
        answer(self.case.get("install", ()), question)


def run(case, folder, monkeypatch, tools=None):
    """The lock of the case's project, after a build and a probe."""
    previous = None
    if "earlier" in case:
        with monkeypatch.context() as inner:
            previous = run({"files": case["files"]} | case["earlier"], folder, inner)[0]
    for name, text in case["files"].items():
        (folder / name).write_text(text)
    monkeypatch.setenv("PROVISION_SOURCES", case.get("sources", "pypi,conda-forge"))
    monkeypatch.setenv("PROVISION_HOME", str(folder / "home"))
    monkeypatch.setenv("PROVISION_CACHE", str(folder / "cache"))
    context, tools = Context(load_settings(), today=TODAY), tools or Tools(case)
    for role in ("mamba", "uv", "conda_resolver", "conda_installer", "pip_resolver", "pip_installer"):
        setattr(context, role, tools)
    context.cache = folder / "cache"
    uploads = case.get("uploads", {}) | {
        f"{name}-{version}-py3-none-any.whl": datetime.date(2020 + int(version), 1, 1)
        for name, listed in case.get("releases", {}).items()
        for version in listed
    }
    sdist = SimpleNamespace(upload_time=datetime.datetime(2020, 1, 1))
    built = BuiltWheel(folder, "", "")
    installs = []
    for module, name, stand_in in (
        (lock_stages, "interpreter", lambda *_: folder),
        (inventory, "conda_owners", lambda _: {}),
        (index, "uploads", lambda _, name: [u for u in uploads.items() if u[0].startswith(f"{name}-")]),
        (
            index,
            "files",
            lambda _, name: [
                index.IndexFile(file, "", datetime.datetime.combine(day, datetime.time()))
                for file, day in uploads.items()
                if file.startswith(f"{name}-")
            ],
        ),
        (index, "sdist", lambda _, name, version: sdist if name in case.get("sdists", ()) else None),
        (index, "declared_in_sdist", lambda _, name, version: case.get("recorded", {}).get(name)),
        (source_builds.SourceBuilds, "_build", lambda *_: built),
        (
            index,
            "listing",
            lambda _: [
                index.IndexFile(file, "", datetime.datetime.fromisoformat(str(day)))
                for file, day in uploads.items()
            ],
        ),
        (pip_layer.PipInstallation, "install_wheels", lambda _: None),
        (missed_imports, "start", lambda _: None),
        (contents, "files_of", lambda url: case["holds"].get(url.rpartition("/")[2].rsplit("-", 1)[0], [])),
        (index, "requirements", lambda wheel: case.get("requires", {}).get(wheel.filename, [])),
        (git, "edits_by_bots", lambda _: case.get("bots", ())),
        (index, "members", lambda wheel: case["holds"][wheel.filename]),
        (wheels, "requirements", lambda _: []),
        (environment, "check_buildable", lambda *_: None),
        (environment, "install_packages", lambda *_, refetch: installs.append(f"refetch={refetch}")),
        (pip_layer, "activated_environ", lambda *_: {}),
    ):
        monkeypatch.setattr(module, name, stand_in)

    def proof_of(context, goal, hosts, prefix, overrides, stack, base=None):
        plan = stack.entry.plan
        tools.builds.append(stack)
        question = (
            plan.python,
            str(plan.as_of),
            stack.versions,
            installs[-1],
            f"{stack.entry.root_on_path=}",
            f"{stack.entry.libraries_on_path=}",
            f"{stack.entry.mending_variables=}",
        )
        return ScriptedProof(answer(case.get("probe", ()), question), str(prefix))

    monkeypatch.setattr(proofs, "proof_of", proof_of)
    project = replace(read_project(folder), changed=case.get("changed", datetime.date(2024, 5, 2)))
    overrides = Overrides(python=case.get("python"))
    goal = Goal(name="e", project=project, overrides=overrides, budget=case.get("budget", 600))
    goal = replace(goal, command=UsersCommand("python fit.py", 60) if case.get("mend") else None)
    groups = ((A100 if case.get("gpu") else HOST,),) * case.get("stacks", 1)
    result = reconcile(context, goal, Resolution(previous=previous, groups=groups), folder / "prefix")
    return result.lock, result.builds[-1].report


class ScriptedProof:
    """`found` has one failure's fields, or a list of them. `entry`, `module` or `check` names its test."""

    def __init__(self, found, prefix):
        self.found = [
            self._failure(**each) for each in ([found] if isinstance(found, dict) else found) if each
        ]
        self.symptoms = frozenset(each.symptom for each in self.found)
        self.tests = list(dict.fromkeys((each.stage, each.test) for each in self.found))
        self.report = Report("failed" if self.found else "cpu-verified", prefix)

    @staticmethod
    def _failure(entry="main.py", module="", check=False, line=0, run=False, **fields):
        started = Test("run" if run else "entry", entry)
        test = Test("check") if check else Test("import", module) if module else started
        stage = Stage.START if test is started else Stage.VERIFY
        return failure(fields, stage=stage, test=test, frames=((entry, line),))

    def failures(self, test, alone=False):
        return [
            replace(each, latent=each.latent and test.kind != "name")
            for each in self.found
            if each.test == test or (test.kind, test.target) == ("name", each.name)
        ]
