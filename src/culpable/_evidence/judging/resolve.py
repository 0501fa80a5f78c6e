"""Turns what a user gives as `judge=` into a `Judge`."""

from typing import Any, Protocol

from culpable._evidence.judging.question import Judge
from culpable._model.frameworks import is_runnable
from culpable._runtime import plugins


class ChatModel(Protocol):
    """A LangChain chat model."""

    def invoke(self, input: Any, /) -> Any: ...


def judge_from(given: Any) -> Judge | None:
    """The judge for a name such as `"openai:<model>"`, a LangChain chat model or a `Judge`."""
    if not given:
        return None
    judge: Judge = plugins.judge_named(given) if isinstance(given, str) else given
    if not isinstance(judge, type):
        if callable(getattr(judge, "grade", None)):
            return judge
        if is_runnable(judge):
            wrapped: Judge = plugins.load("wrapper", "langchain")(judge)
            return wrapped
    raise TypeError(
        "A judge is a LangChain chat model or an object with grade(question), "
        f"which this {type(judge).__name__} is not."
    )
