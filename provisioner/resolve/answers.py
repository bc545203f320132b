"""Remembers a resolver's answers, so that an amendment reruns only the stages whose question it changes."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Generic, TypeVar

from provisioner.core.errors import Unresolvable

T = TypeVar("T")


class Answers(Generic[T]):
    def __init__(self) -> None:
        self._answers: dict[str, T | Unresolvable] = {}

    def recall(
        self, question: object, ask: Callable[[], T], shown: AbstractContextManager[object] | None = None
    ) -> T:
        """Returns the cached answer, or calls `ask`.

        An Unresolvable error is cached too. `shown` is entered only for a new question.
        """
        if (key := repr(question)) not in self._answers:
            try:
                with shown or nullcontext():
                    self._answers[key] = ask()
            except Unresolvable as failure:
                self._answers[key] = failure
        if isinstance(answer := self._answers[key], Unresolvable):
            raise answer
        return answer
