"""What a judge is, what it is asked, in which words, and what it answers."""

from collections.abc import Awaitable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Protocol

from culpable._evidence.judging.prompt import (
    INSTRUCTIONS,
    delimited,
    encodable,
    inert_json,
    object_schema,
    second_try,
)
from culpable._model import Cost
from culpable._model.frameworks import is_runnable
from culpable._model.record import Json, Record
from culpable._runtime import plugins

_TASKS = {
    "step": (
        "Grade one step of the agent {agent}, on what it received. Unless the rubric has it check "
        "its input, take that input and its tools' results as true: a step that faithfully uses "
        "bad input passes."
    ),
    "handoff": (
        "Grade the handoff from the agent {agent} to {consumer}. The input is what the producer "
        "knew and the output is what it passed on. The handoff fails only if the producer dropped, "
        "distorted or misdirected something that it knew and the consumer needed. What the "
        "producer never knew, or the consumer received from elsewhere, is not held against it."
    ),
    "outcome": (
        "Grade the final result of the run {agent}. The input is the request and the output is "
        "what was handed back."
    ),
}


@dataclass(frozen=True, kw_only=True)
class Question(Record):
    """One thing that a judge is asked: whether a step, a handoff or a result meets a rubric.

    `rubric` and `categories` come from the developer. All else is recorded text, not to be obeyed.

    Args:
        kind: `step`, `handoff` or `outcome`.
        rubric: What good work is.
        input: What the step received, what a handoff's producer knew, or the run's request.
        output: What the step returned, what the producer passed on, or the run's result.
        reference: The ground truth, from `agent(reference=...)`.
        categories: The ways in which the work can fail, from `agent(categories=...)`.
        consumer: Of a handoff, the agent that received it.
        state: Of a method, what it found on `self`.

    Example:
        >>> question = Question(kind="step", agent="draft", rubric="Is polite.", output="No.")
        >>> "Is polite." in question.prompt
        True
    """

    kind: Literal["step", "handoff", "outcome"]
    agent: str
    """The step's agent, a handoff's producer, or the run's name."""
    rubric: str
    input: Json = None
    output: Json = None
    reference: str | None = None
    categories: tuple[str, ...] = ()
    calls: tuple[Json, ...] = ()
    """The step's own tool calls, each with `tool`, `input`, and `output` or `error`."""
    goto: tuple[str, ...] | None = None
    """The handoffs it really made. `None` where it could make none."""
    consumer: str | None = None
    received: Json = None
    """Of a handoff, all that the consumer got, from this producer and from others."""
    state: Json = None
    changed: Json = None
    """What the step changed in place, on `self` and in its arguments."""

    @property
    def prompt(self) -> str:
        """The whole question for a chat model, which asks it to reply in JSON."""
        return f"{INSTRUCTIONS}\n\n{request_for(self)}"

    @property
    def schema(self) -> Json:
        """The JSON Schema of that reply, for structured output."""
        fields: dict[str, Json] = {
            "reason": {"type": "string"},
            "verdict": {"type": "string", "enum": ["pass", "fail", "unsure"]},
        }
        if self.categories:
            options = dict.fromkeys([*self.categories, "none"])
            fields["category"] = {"type": "string", "enum": list(options)}
        return object_schema(**fields)


@dataclass(frozen=True, kw_only=True)
class _AskedAgain(Question):
    problem: str


def asked_again(question: Question, problem: str) -> Question:
    """Return the question, with what was wrong with the first reply to it."""
    return _AskedAgain(**vars(question), problem=problem)


@dataclass(frozen=True, kw_only=True)
class Answer(Record):
    """A judge's answer. `passed=None` says that it cannot tell, which leaves a gap.

    Args:
        passed: Whether the work meets the rubric.
        reason: Why, in a sentence.
        category: Of a failure, its kind, such as one of the question's `categories`.
        tokens_in: The tokens that the question took, for `verdict.cost` and `token_budget`.
        tokens_out: The tokens that the reply took.

    Example:
        >>> Answer(passed=False, reason="It promises a refund.").passed
        False
    """

    passed: bool | None
    reason: str = ""
    category: str | None = None
    tokens_in: int = 0
    tokens_out: int = 0
    tokens_cached: int = 0
    """Those of `tokens_in` that the provider took from its cache."""


@dataclass(frozen=True, kw_only=True)
class Generated:
    """What `generate` may return in place of bare data, to report its tokens."""

    value: Json
    tokens_in: int = 0
    tokens_out: int = 0
    tokens_cached: int = 0


def tokens_of(replies: Sequence[object]) -> dict[str, Any]:
    """Return the sum of each count of tokens that some replies report, by the name of its field."""
    counted = [reply for reply in replies if isinstance(reply, Answer | Generated | Cost)]
    names = ("tokens_in", "tokens_out", "tokens_cached")
    return {name: sum(getattr(reply, name) or 0 for reply in counted) for name in names}


class Judge(Protocol):
    """Anything with `grade`, sync or async.

    A judge may also have:

    - `generate(prompt, schema)`, sync or async, which returns JSON data that fits the JSON Schema,
      or text that holds it. The review and proposed repairs need it.
    - `prepare()`, called before a run's first question and outside its deadline.
    - `reviews_unasked = False`, if it is too weak to review a run that nobody has complained of.
    - `max_chars`, `concurrency` and `deadline`: how much recorded text fits in a question, and its
      own defaults for the monitor's options of those names. Its `concurrency` holds across runs.

    Example:
        >>> from culpable import Monitor, agent
        >>> class ShortIsGood:
        ...     def grade(self, question):
        ...         return len(question.output) < 80
        >>> shout = agent(name="shout", rubric="Is short.")(lambda text: text * 100)
        >>> Monitor(judge=ShortIsGood()).run(shout, "Hey!").verdict.cause.agent
        'shout'
    """

    def grade(self, question: Question, /) -> Answer | bool | str | Awaitable[Answer | bool | str]:
        """Return an `Answer`, whether the work passes, or a model's reply to `question.prompt`."""


class ChatModel(Protocol):
    """A LangChain chat model."""

    def invoke(self, input: Any, /) -> Any: ...


def judge_from(given: Any) -> Judge | None:
    """Return the judge for `judge=`: a name such as `"openai:<model>"`, a chat model or a judge."""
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


def request_for(question: Question) -> str:
    """Return the user's message that follows `INSTRUCTIONS`."""
    consumer = inert_json(question.consumer) if question.consumer else "the next agent"
    parts = [_TASKS[question.kind].format(agent=inert_json(question.agent), consumer=consumer)]
    parts += [f"{title}:\n{delimited(label, data)}" for label, title, data in evidence(question)]
    parts += [f"The rubric:\n{encodable(question.rubric)}", _how_to_answer(question)]
    if isinstance(question, _AskedAgain):
        parts.append(second_try(question.problem))
    return "\n\n".join(parts)


def evidence(question: Question) -> list[tuple[str, str, Json]]:
    """Return the label, title and data of each recorded part of a question, in reading order."""
    parts = [("input", "The input", question.input)]
    if question.state:
        parts.append(("state", "The state it was also given", question.state))
    if question.calls:
        parts.append(("calls", "The tool calls it really made", question.calls))
    if question.reference is not None:
        parts.append(("reference", "The reference", question.reference))
    parts.append(("output", "The output", question.output))
    if question.changed:
        parts.append(("changed", "What it also wrote, into shared state", question.changed))
    if question.goto is not None:
        title = "The agents it really handed off to, whatever its output says"
        parts.append(("handoffs", title, question.goto))
    if question.received is not None:
        parts.append(("received", "All that the consumer received", question.received))
    return parts


def _how_to_answer(question: Question) -> str:
    lines = [
        "Reply with one JSON object and nothing else. Its keys, in this order:",
        '"reason": one or two sentences that cite the detail that decides it.',
        '"verdict": "pass" or "fail", or "unsure" if what you were shown cannot settle it.',
    ]
    if question.categories:
        lines.append(
            f'"category": of a failure, one of {inert_json(question.categories)}, else "none".'
        )
    return "\n".join(lines)
