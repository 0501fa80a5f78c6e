"""Any LangChain chat model as a judge."""

from collections.abc import Generator
from typing import Any, cast

from langchain_core.language_models import BaseChatModel, LanguageModelInput
from langchain_core.messages import BaseMessage, convert_to_messages
from langchain_core.runnables import Runnable

from culpable import Answer, Question
from culpable._adapt import ending_of, snapshot
from culpable._adapt.judging import (
    ChatJudge,
    CutOff,
    Generated,
    Messages,
    asking_for,
    blocks_of,
    cache_key_of,
    refusal_in,
    require_read_whole,
    shortfall_of,
)


class LangChainJudge(ChatJudge):
    """A judge on a chat model, whose own temperature, timeout, retries and fallbacks hold.

    `Monitor(judge=chat_model)` makes one for you. Make it yourself to change a limit.

    It marks prompts for Anthropic's and Bedrock's caches. It copes with a model that has no system
    role, and with a server that silently cuts a prompt.

    Args:
        chat_model: Any LangChain chat model, or a runnable that takes messages as one does.

    Example:
        judge = LangChainJudge(init_chat_model("openai:gpt-4.1-mini"))
        judge.max_chars = 30_000
    """

    def __init__(self, chat_model: Runnable[LanguageModelInput, Any]) -> None:
        if not callable(getattr(chat_model, "invoke", None)):
            raise TypeError(
                f"LangChainJudge takes a chat model, not {type(chat_model).__name__}. "
                "To make one from a name, use langchain.chat_models.init_chat_model."
            )
        self._chat_model = chat_model
        self._marks_the_cache = True

    def grade(self, question: Question, /) -> Answer:
        """Return the model's answer to `question`."""

        def ask(messages: Messages) -> Generator[None, None, Generated]:
            yield from ()  # The chat model blocks, so there is nothing to wait for.
            return self._ask(messages)

        try:
            next(self._grading(question, ask))
        except StopIteration as end:
            return cast(Answer, end.value)
        raise AssertionError("grading yields only what `ask` yields")

    def generate(self, prompt: str, schema: Any, /) -> Generated:
        """Return the model's reply to `prompt`, which is asked to fit the JSON Schema."""
        text = asking_for(prompt, schema)
        blocks = _with_cache_points(text, self._chat_model) if self._marks_the_cache else None
        if blocks:
            try:
                return self._reply_to([{"role": "user", "content": blocks}], len(text))
            except Exception as error:
                if "cach" not in str(error).lower():
                    raise
                self._marks_the_cache = False  # Not every model of a provider has a cache.
        return self._ask([{"role": "user", "content": str(text)}])

    def _ask(self, messages: Messages) -> Generated:
        return self._reply_to(messages, sum(len(each["content"]) for each in messages))

    def _reply_to(self, messages: list[dict[str, Any]], characters: int) -> Generated:
        # Plain text, since not every model or wrapped model has `with_structured_output`.
        reply = self._chat_model.invoke(
            convert_to_messages(messages), {"run_name": "culpable judge"}
        )
        if not isinstance(reply, BaseMessage):
            return Generated(value=reply)
        usage = getattr(reply, "usage_metadata", None) or {}
        require_read_whole(characters, usage.get("input_tokens") or 0)
        _require_an_answer(snapshot(reply))
        return Generated(
            value=str(reply.text),
            tokens_in=usage.get("input_tokens") or 0,
            tokens_out=usage.get("output_tokens") or 0,
            tokens_cached=(usage.get("input_token_details") or {}).get("cache_read") or 0,
        )


def _require_an_answer(reply: Any) -> None:
    """Raise an error that says why a reply is empty or unfinished, if its provider tells."""
    refusal = refusal_in(reply)
    if refusal:
        raise ValueError(f"the model refused: {refusal}")
    finish_reason = ending_of(reply).get("finish_reason")
    shortfall = shortfall_of(finish_reason)
    if shortfall == "cut_off":
        raise CutOff("the reply was cut off at the model's token limit")
    if shortfall in ("filtered", "refusal"):
        raise ValueError(f"the model or its provider refused to answer ({finish_reason})")


def _with_cache_points(prompt: str, chat_model: object) -> list[dict[str, Any]] | None:
    """Return a prompt as blocks, for a provider that caches only up to a mark. Else `None`."""
    model = getattr(chat_model, "bound", chat_model)
    # A model with fallbacks is left alone, since those may be another provider's.
    if cache_key_of(prompt) is None or not isinstance(model, BaseChatModel):
        return None
    if "anthropic" in model._llm_type:
        return blocks_of(prompt)
    if "bedrock_converse" not in model._llm_type:
        return None
    blocks = []
    for block in blocks_of(prompt):
        blocks.append({"type": "text", "text": block["text"]})
        if "cache_control" in block:
            blocks.append({"cachePoint": {"type": "default"}})
    return blocks
