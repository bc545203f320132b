"""Each file in cases/ is a project, a machine, the expected plan or refusal, and why."""

import datetime
from fnmatch import fnmatchcase
from pathlib import Path

import msgspec
import pytest
import tomli

from provisioner.cli import plans
from provisioner.commands import plan as plan_command
from provisioner.context import Context
from provisioner.core.errors import NoStack
from provisioner.core.settings import Configured, Settings
from provisioner.core.sources import ALL, Sources
from provisioner.project.reader import read_project
from provisioner.request.model import Overrides
from provisioner.target.resolve import TargetOptions, resolve_target

TODAY = datetime.date(2026, 12, 25)


def plan(case, folder):
    for name, text in case["files"].items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)
    flags = dict(zip(case.get("flags", [])[::2], case.get("flags", [])[1::2], strict=True))
    machine = {"driver": case["driver"], "gpus": (case["gpu"],)} if "driver" in case else {"cpu": True}
    options = TargetOptions(**machine, glibc=flags.get("--glibc", "2.35"), arch=flags.get("--arch", "x86_64"))
    settings = Settings(
        home=folder, cache=folder, sources=Sources(tuple(case.get("sources", ALL))), configured=Configured()
    )
    project = msgspec.structs.replace(read_project(folder), changed=case.get("changed"))
    overrides = Overrides(with_=(flags["--with"],) if "--with" in flags else ())
    return plan_command.plan(
        Context(settings, today=TODAY), project, overrides, resolve_target(options, folder)
    )


@pytest.mark.parametrize(
    "path", sorted(Path(__file__).with_name("cases").glob("*.toml")), ids=lambda path: path.stem
)
def test_case(path, tmp_path):
    case = tomli.loads(path.read_text())
    expect = case["expect"]
    if cause := expect.pop("refused", None):
        with pytest.raises(NoStack) as refusal:
            plan(case, tmp_path)
        first = refusal.value.findings[0]
        assert first.cause == cause
        assert all(words in f"{first.message} {first.remedy}" for words in expect.get("mentions", [])), first
        return

    result = plan(case, tmp_path)
    (shown,) = map(plans.planned, result.plans)
    for layer in ("pip", "conda"):
        for pattern in expect.pop(layer, []):
            assert any(fnmatchcase(line, pattern) for line in shown[layer]), (pattern, shown[layer])
    for pattern in expect.pop("lacks", []):
        assert not any(fnmatchcase(line, pattern) for line in shown["pip"] + shown["conda"])
    assert set(expect.pop("notices", [])) <= {f.cause for f in result.findings if f.severity == "warning"}
    said = " ".join(f"{finding.message} {finding.remedy}" for finding in result.findings)
    assert all(words in said for words in expect.pop("says", [])), said
    assert not any(words in said for words in expect.pop("silent_on", [])), said
    assert shown["accelerator"] == expect.pop("accelerator", "cuda")
    assert shown["frameworks"] == expect.pop("frameworks", shown["frameworks"])
    for key, start in expect.items():
        assert str(shown[key]).startswith(start), (key, shown[key])
