"""What a user's type checker sees. `.ci/run` gives this file to mypy, in strict mode.

There an ignore that is not needed is an error, so each one below proves that a mistake is caught.
"""

from collections.abc import AsyncIterator, Iterator
from typing import assert_type

from culpable import Answer, Monitor, Question, Result, Step, Verdict, agent, in_run, verdict_of


def is_short(step: Step) -> bool:
    return len(str(step.output)) < 100


@agent
def bare(text: str, *, times: int = 1) -> list[str]:
    return [text] * times


@agent(role="router", checks=[is_short])
async def later(text: str) -> int:
    return len(text)


@agent(rubric="Counts.")
def numbers(limit: int) -> Iterator[int]:
    yield limit


class Team:
    @agent
    async def stream(self, text: str) -> AsyncIterator[str]:
        yield text


class Lenient:
    def grade(self, question: Question) -> Answer:
        return Answer(passed=True)


async def use() -> None:
    monitor = Monitor(judge=Lenient(), outcome=lambda run: run.output is not None)
    assert_type(bare("a", times=2), list[str])
    assert_type(await later("a"), int)
    assert_type(numbers(1), Iterator[int])
    assert_type(Team().stream("a"), AsyncIterator[str])
    assert_type(in_run(bare)("a"), list[str])
    assert_type(monitor.run(bare, "a", times=2), Result[list[str]])
    assert_type((await monitor.arun(later, "a")).output, int)
    assert_type(verdict_of(ValueError()), Verdict | None)


def misuse() -> None:
    bare(1)  # type: ignore[arg-type]
    bare("a", 2)  # type: ignore[call-arg]
    Monitor().run(bare, 1)  # type: ignore[arg-type]
    Monitor(judge=Team())  # type: ignore[arg-type]
    agent(role="boss")  # type: ignore[call-overload]
