"""The judge that needs no key and no server."""

import json
import re
import string
import time
from typing import TYPE_CHECKING, Any

from culpable import Answer, Question
from culpable._adapt.judging import Generated, asking_for
from culpable_adapters.local import wording
from culpable_adapters.local.worker import in_turn

if TYPE_CHECKING:
    from culpable_adapters.local.model import Chat, Model, Reading

_DEFAULT = "HuggingFaceTB/SmolLM3-3B"
_DEFAULT_SIZE = "6.2 GB"
_LEAST_ATTENTION = 0.05
"""If Yes and No together are less likely than this, the model is not answering the question."""
_DEFAULT_ODDS = 2
"""The default model's false alarms are close calls, so its No must be this much likelier."""
_REASON_TOKENS = 48
_SECONDS_BETWEEN_LOADS = 300.0
_SENTENCE = re.compile(r"\s*(\S.*?(?:[.!?][\"']?(?=\s+[A-Z])|(?=\n)))")


class LocalJudge:
    """A judge that runs a chat model in your process, and loads it when it is first needed.

    It answers one question at a time, on a GPU or Apple's MPS where there is one. Only the CPU has
    been tested. On a CPU without bf16 instructions it is about ten times slower, and Ollama or
    llama.cpp through `OpenAIJudge` is the better choice.

    It compares how likely the model finds Yes and No. The default model must find No over twice as
    likely to fail a step, and a closer call is a gap. It is sensitive to a rubric's wording, and
    weak at sums, summaries and the order of a list. It does best when the rubric names one thing to
    compare and a `reference` gives the truth.

    Args:
        model: The model's name on the Hugging Face Hub, or the folder that holds it.

    Example:
        judge = LocalJudge()
        judge.prepare()  # Otherwise the first run waits for the download.
        monitor = Monitor(judge=judge)
    """

    concurrency = 1
    deadline = 900.0
    max_chars = 8000
    max_tokens = 1024
    reviews_unasked = False  # So small a model finds few mistakes, and takes minutes over each run.

    def __init__(self, model: str = _DEFAULT) -> None:
        self.model = model
        self._loaded: tuple[Model, Reading] | None = None
        self._failed: tuple[float, Exception] | None = None
        """When to try loading again, and the error to raise until then."""

    def __repr__(self) -> str:
        return f"LocalJudge({self.model!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.model,)

    def prepare(self) -> None:
        """Load the model now, and download it first if need be."""
        if not self._loaded:
            in_turn(self._ready, finish_before_exit=False)  # Ctrl-C must end a download.

    def grade(self, question: Question, /) -> Answer:
        """Return the model's answer to `question`."""
        self.prepare()
        return in_turn(lambda: self._grade(question))

    def generate(self, prompt: str, schema: Any, /) -> Generated:
        """Return the model's reply to `prompt`, which is asked to fit the JSON Schema."""
        self.prepare()
        # Nobody waits past the deadline, and other runs need the model.
        stop = time.monotonic() + self.deadline
        return in_turn(lambda: self._generate(prompt, schema, stop))

    def _grade(self, question: Question) -> Answer:
        model, examples = self._ready()
        chat = wording.chat_for(question)
        reading = model.read(model.tokens_of(chat), [examples])
        read = len(reading.tokens)
        yes, no = model.chances(reading, ["Yes", "No"])
        if yes + no < _LEAST_ATTENTION:
            return Answer(passed=None, reason="the model says neither Yes nor No", tokens_in=read)
        if yes > no:
            return Answer(passed=True, tokens_in=read, tokens_out=1)
        odds = _DEFAULT_ODDS if self.model == _DEFAULT else 1
        if no <= yes * odds:
            return Answer(passed=None, reason="it is too close to call", tokens_in=read)
        reason, written = _reason(model, chat, [reading, examples])
        category = _category(model, chat, [reading, examples], question.categories)
        return Answer(
            passed=False, reason=reason, category=category, tokens_in=read, tokens_out=1 + written
        )

    def _generate(self, prompt: str, schema: Any, stop: float) -> Generated:
        model, _ = self._ready()
        chat = [
            {"role": "system", "content": wording.WRITER},
            {"role": "user", "content": asking_for(prompt, schema)},
        ]
        kind = schema.get("type") if isinstance(schema, dict) else None
        opening = ""
        if kind == "object":
            opening = "{"
        elif kind == "array":
            opening = "["
        reading = model.read(model.tokens_of(chat, opening))
        text, written = model.write(
            reading,
            self.max_tokens,
            lambda text: _is_closed(opening + text) or time.monotonic() > stop,
        )
        return Generated(value=opening + text, tokens_in=len(reading.tokens), tokens_out=written)

    def _ready(self) -> "tuple[Model, Reading]":
        # Without a pause, every run would wait for the same download to fail again.
        if self._failed and time.monotonic() < self._failed[0]:
            raise self._failed[1].with_traceback(None)
        try:
            self._loaded = self._loaded or _load(self.model)
        except Exception as error:
            self._failed = (time.monotonic() + _SECONDS_BETWEEN_LOADS, error)
            raise
        return self._loaded


def _load(name: str) -> "tuple[Model, Reading]":
    """The model, and its reading of the examples that every question starts with."""
    from culpable_adapters.local.model import Model

    model = Model(name, _DEFAULT_SIZE if name == _DEFAULT else None)
    one, other = (
        model.tokens_of(wording.chat_for(Question(kind="step", agent="", rubric=text)))
        for text in ("a", "b")
    )
    shared = next(at for at, (a, b) in enumerate(zip(one, other, strict=False)) if a != b)
    # Less two tokens, which other text could join up differently.
    return model, model.read(one[: shared - 2])


def _reason(model: "Model", chat: "Chat", known: "list[Reading]") -> tuple[str, int]:
    """One sentence on why the model said No, and the tokens that it wrote."""
    reading = model.read(model.tokens_of(wording.after_no(chat, wording.WHY)), known)
    text, written = model.write(reading, _REASON_TOKENS, lambda text: bool(_SENTENCE.match(text)))
    sentence = _SENTENCE.match(text)
    if sentence:
        return sentence[1], written
    if written == _REASON_TOKENS:
        return text.strip() + "...", written
    return text.strip(), written


def _category(
    model: "Model", chat: "Chat", known: "list[Reading]", categories: tuple[str, ...]
) -> str | None:
    if len(categories) < 2:
        return next(iter(categories), None)
    options = dict(zip(string.ascii_letters.swapcase(), categories, strict=False))
    reading = model.read(model.tokens_of(wording.after_no(chat, wording.which_of(options))), known)
    chances = model.chances(reading, list(options))
    return categories[chances.index(max(chances))]


def _is_closed(text: str) -> bool:
    try:
        return isinstance(json.loads(text), dict | list)
    except ValueError:
        return False
