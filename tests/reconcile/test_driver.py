"""Whatever the tools answer, the loop ends, and a network failure ends it at once."""

import datetime
import random

import pytest

from provisioner.core.errors import ProvisionError, SourceUnavailable
from provisioner.core.failures import Failure, Kind
from provisioner.reconcile import progress
from tests.reconcile import scripted


class Fickle(scripted.Tools):
    """Fails at random, and loses the network at one question."""

    def __init__(self, case, seed):
        super().__init__(case)
        self.chance, self.lost = random.Random(seed), False

    def fail(self, *kinds):
        assert not self.lost, "It went on after the network had failed."
        if self.chance.random() < 0.05:
            self.lost = True
            raise SourceUnavailable("No answer.")
        if self.chance.random() < 0.6:
            name = self.chance.choice("ab")
            fields = {"packages": [name], "versions": {name: "1"}, "absent": [name], "late": [name]}
            scripted.answer([{"fails": fields | {"kind": self.chance.choice(kinds)}}], "")

    def solve(self, *question):
        if self.chance.random() < 0.3:
            self.fail("CONDA_CONFLICT")
        return super().solve(*question)

    def resolve(self, question, where):
        if question.dependencies:
            self.fail("PIP_CONFLICT", "BUILD")
        return super().resolve(question, where)


@pytest.mark.parametrize("seed", range(25))
def test_the_real_repairs_end_and_never_answer_the_network(seed, tmp_path, monkeypatch):
    case = {
        "files": {"README.md": "    pip install jax a==1 b\n"},
        "uploads": {"a-2-py3-none-any.whl": datetime.date(2024, 7, 1)},
        "sdists": ["a"],
    }
    tools, ending = Fickle(case, seed), None
    try:
        scripted.run(case, tmp_path, monkeypatch, tools)
    except ProvisionError as error:
        ending = error.failure.kind
    assert tools.lost == (ending is Kind.NETWORK)


@pytest.mark.parametrize(
    ("name", "line", "recurs"), [("version", 3, True), ("other", 3, False), ("version", 4, False)]
)
def test_a_name_that_is_still_missing_under_another_module_is_the_same_fault(name, line, recurs):
    before = Failure(Kind.MISSING_NAME, name="a._b.version", frames=(("t.py", 3),))
    said = f"AttributeError: module 'b' has no attribute '{name}'"
    after = Failure(Kind.RAISED, exception=said, frames=(("t.py", line),))
    assert progress.recurs(before, after) == recurs
