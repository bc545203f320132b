"""Whatever the tools answer, the loop ends, and a network failure ends it at once."""

import contextlib
import datetime
import random
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from provisioner.core.errors import ProvisionError, SourceUnavailable
from provisioner.core.failures import Failure, Kind, Stage
from provisioner.lock.amendments import Action, Amendment
from provisioner.reconcile.driver import Stages, drive
from provisioner.resolve.attempt import BUDGET, Attempt
from tests.resolve import scripted

NO_FACTS = SimpleNamespace(trials=None)
FAILURES = st.builds(Failure, st.sampled_from(Kind), stage=st.sampled_from(Stage))


@settings(derandomize=True, max_examples=25, deadline=None)
@given(st.lists(st.tuples(FAILURES, st.booleans()), min_size=1, max_size=6), st.integers(0, 99))
def test_it_ends_with_repairs_that_always_have_an_idea(script, seed):
    chance, runs, seen = random.Random(seed), [], []

    def run(attempt):
        runs.append(attempt)
        failure, fatal = script[len(runs) % len(script)]
        if fatal:
            raise ProvisionError("Failed.", failure=failure)
        yield failure

    def eager(attempt, failure, facts):
        seen.append(failure.kind)
        if attempt.in_force and chance.random() < 0.3:
            return attempt.withdrawal(chance.choice(list(attempt.in_force.values())))
        return Amendment(Action.BOUND, values=(str(len(runs)),))

    with contextlib.suppress(ProvisionError):
        drive(Attempt(None), Stages(run, lambda: NO_FACTS), [eager])
    assert len(runs) <= 2 * BUDGET + 1
    assert Kind.NETWORK not in seen


def test_it_refuses_a_repeat_and_what_was_withdrawn():
    def repair(attempt, failure, facts):
        return attempt.withdrawal(attempt.steps[0]) if attempt.made() else Amendment(Action.FLOOR, "a")

    attempt = drive(
        Attempt(None), Stages(lambda _: iter([Failure(Kind.SLID_BACK)]), lambda: NO_FACTS), [repair]
    )
    assert [step.amendment.action for step in attempt.steps] == [Action.FLOOR, Action.WITHDRAW]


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
