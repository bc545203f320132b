import random
import tracemalloc

import pytest

from provisioner.explain import excerpt
from provisioner.explain.notes import Notes
from provisioner.explain.suspects import explain_notes, explain_text
from tests.explain.logs import CASES, DISGUISES, NO_CUDNN

STEP = "step {0} loss=0.{0} device=cuda:0"


def steps(count, end="\n"):
    return "".join(STEP.format(number) + end for number in range(count))


def explained(chunks, catalog):
    return explain_notes(Notes(chunks, catalog), catalog)


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(excerpt, "PART", 4096)


def test_every_case_is_found_deep_in_a_log(catalog, small_blocks):
    for cause, log in CASES:
        assert explain_text(steps(400) + log + "\n" + steps(100), catalog)[0].cause == cause, log


@pytest.mark.parametrize("end", ["\n", "\r", " "])
def test_a_wrapped_message_is_found_among_repeats(catalog, small_blocks, end):
    message = DISGUISES["quoted"](DISGUISES["cut-47"](NO_CUDNN)) if end == "\n" else NO_CUDNN.strip()
    for count in range(240, 380, 21):
        first = explain_text(steps(count, end) + message + steps(200, end), catalog)[0]
        assert first.cause == "library-missing"
        assert f"\nline {count + 1 if end == chr(10) else 1}: " in first.message


def test_an_error_is_found_amid_lines_that_never_repeat(catalog, small_blocks):
    letters = random.Random(1)
    prose = ["".join(letters.choices("ghijklmnop ", k=60)) + "\n" for _ in range(2000)]
    assert sum(len(line) for _, line in excerpt.excerpt(prose)) < 4 * excerpt.PART
    first = explained([*prose[:1000], NO_CUDNN[:20], NO_CUDNN[20:], *prose[1000:]], catalog)[0]
    assert f"line 1001: {NO_CUDNN.strip()}" in first.message


def test_binary_junk_is_passed_over(catalog):
    junk = random.Random(1).randbytes(300_000).decode(errors="replace")
    first = explained([junk, NO_CUDNN, junk], catalog)[0]
    assert first.cause == "library-missing"
    assert all(line.isprintable() for line in first.message.split("\n"))


@pytest.mark.parametrize("end", ["\n", " "])
def test_memory_does_not_grow_with_the_log(catalog, small_blocks, end):
    explain_text(steps(400) + NO_CUDNN, catalog)
    block = steps(100, end)
    tracemalloc.start()
    found = explained([*[block] * 600, NO_CUDNN], catalog)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert found[0].cause == "library-missing"
    assert peak < 300 * len(block) + 600_000
