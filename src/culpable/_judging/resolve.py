"""Turns what a user gives as `judge=` into a `Judge`."""

from typing import Any, Protocol

from culpable import _plugins
from culpable._frameworks import is_runnable
from culpable._judging.question import Judge


class ChatModel(Protocol):
    """A LangChain chat model."""

    def invoke(self, input: Any, /) -> Any: ...


def judge_from(given: Any) -> Judge | None:
    """The judge for a name such as `"openai:<model>"`, a LangChain chat model or a `Judge`."""
    if not given:
        return None
    judge: Judge = _plugins.judge_named(given) if isinstance(given, str) else given
    if not isinstance(judge, type):
        if callable(getattr(judge, "grade", None)):
            return judge
        if is_runnable(judge):
            wrapped: Judge = _plugins.load("wrapper", "langchain")(judge)
            return wrapped
    raise TypeError(
        "A judge is a LangChain chat model or an object with grade(question), "
        f"which this {type(judge).__name__} is not."
    )
