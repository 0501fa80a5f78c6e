"""Any LangChain chat model as a judge."""

from typing import Any

from langchain_core.language_models import LanguageModelInput
from langchain_core.messages import BaseMessage, HumanMessage, SystemMessage
from langchain_core.runnables import Runnable

from culpable import Answer, Question
from culpable._adapt.judging import INSTRUCTIONS, Generated, answer_for, asking_for, request_for

_CUT_OFF = frozenset({"length", "max_tokens", "max_output_tokens"})


class LangChainJudge:
    """A judge on a chat model, whose own temperature, timeout, retries and fallbacks hold."""

    def __init__(self, chat_model: Runnable[LanguageModelInput, Any]) -> None:
        if not callable(getattr(chat_model, "invoke", None)):
            raise TypeError(
                f"LangChainJudge takes a chat model, not {type(chat_model).__name__}. "
                "To make one from a name, use langchain.chat_models.init_chat_model."
            )
        self._chat_model = chat_model

    def grade(self, question: Question, /) -> Answer:
        reply = self._ask([SystemMessage(INSTRUCTIONS), HumanMessage(request_for(question))])
        return answer_for(question, reply)

    def generate(self, prompt: str, schema: Any, /) -> Generated:
        return self._ask([HumanMessage(asking_for(prompt, schema))])

    def _ask(self, messages: list[BaseMessage]) -> Generated:
        # Plain text, since not every model or wrapped model has `with_structured_output`.
        reply = self._chat_model.invoke(messages, {"run_name": "culpable judge"})
        if not isinstance(reply, BaseMessage):
            return Generated(value=reply)
        details = reply.response_metadata
        ending = details.get("finish_reason") or details.get("stop_reason")
        if str(ending or details.get("done_reason")).lower() in _CUT_OFF:
            raise ValueError("the reply was cut off at the model's token limit")
        usage = getattr(reply, "usage_metadata", None) or {}
        return Generated(
            value=str(reply.text),
            tokens_in=usage.get("input_tokens") or 0,
            tokens_out=usage.get("output_tokens") or 0,
        )
