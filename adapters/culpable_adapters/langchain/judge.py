"""Any LangChain chat model as a judge."""

from collections.abc import Generator
from typing import Any, cast

from langchain_core.language_models import LanguageModelInput
from langchain_core.messages import BaseMessage, convert_to_messages
from langchain_core.runnables import Runnable

from culpable import Answer, Question
from culpable._adapt.judging import (
    ChatJudge,
    CutOff,
    Generated,
    Messages,
    asking_for,
    require_read_whole,
)

_CUT_OFF = frozenset({"length", "max_tokens", "max_output_tokens"})


class LangChainJudge(ChatJudge):
    """A judge on a chat model, whose own temperature, timeout, retries and fallbacks hold."""

    def __init__(self, chat_model: Runnable[LanguageModelInput, Any]) -> None:
        if not callable(getattr(chat_model, "invoke", None)):
            raise TypeError(
                f"LangChainJudge takes a chat model, not {type(chat_model).__name__}. "
                "To make one from a name, use langchain.chat_models.init_chat_model."
            )
        self._chat_model = chat_model

    def grade(self, question: Question, /) -> Answer:
        def ask(messages: Messages) -> Generator[None, None, Generated]:
            yield from ()  # The chat model blocks, so there is nothing to wait for.
            return self._ask(messages)

        try:
            next(self._grading(question, ask))
        except StopIteration as end:
            return cast(Answer, end.value)
        raise AssertionError("grading yields only what `ask` yields")

    def generate(self, prompt: str, schema: Any, /) -> Generated:
        return self._ask([{"role": "user", "content": asking_for(prompt, schema)}])

    def _ask(self, messages: Messages) -> Generated:
        # Plain text, since not every model or wrapped model has `with_structured_output`.
        reply = self._chat_model.invoke(
            convert_to_messages(messages), {"run_name": "culpable judge"}
        )
        if not isinstance(reply, BaseMessage):
            return Generated(value=reply)
        usage = getattr(reply, "usage_metadata", None) or {}
        characters = sum(len(each["content"]) for each in messages)
        require_read_whole(characters, usage.get("input_tokens") or 0)
        details = reply.response_metadata
        ending = details.get("finish_reason") or details.get("stop_reason")
        if str(ending or details.get("done_reason")).lower() in _CUT_OFF:
            raise CutOff("the reply was cut off at the model's token limit")
        return Generated(
            value=str(reply.text),
            tokens_in=usage.get("input_tokens") or 0,
            tokens_out=usage.get("output_tokens") or 0,
        )
