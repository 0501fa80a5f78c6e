"""The one list of detectors.

To add one:

1. Write a function in this package that takes a `Scan` and yields a `Finding` for each step at
   fault. Compare fields of the record, and leave the meaning of words to the judge:

       def empty_arguments(scan: Scan) -> Iterator[Finding]:
           for reply in scan.replies:
               for call in reply.calls:
                   arguments = call["arguments"]  # Text or `None`, if they did not parse.
                   if isinstance(arguments, dict) and "" in arguments.values():
                       yield Finding(reply.speaker.index, f"left {call['name']}'s input empty")

2. Give it a row below. Start with the grade `sign`:

       Detector("empty_argument", "sign", calls.empty_arguments, "Require it.", needs="models")

3. Test it in `tests/evidence/detectors/`, on its fault and on healthy runs that look like it.
   `kit.py` there scripts a model, and its `finding(verdict)` returns what fired.
4. Add it to the list for its grade in `docs/detectors.md`. Run `benchmarks/real_runs.py`, and if it
   fires there, give its rates in `docs/measurements.md`.
"""

import itertools
from collections.abc import Callable, Iterable
from dataclasses import KW_ONLY, dataclass
from typing import Literal, TypeAlias

from culpable._evidence.detectors import (
    actions,
    calls,
    complaints,
    control,
    damage,
    errors,
    facts,
    hints,
    loops,
    replies,
    state,
    templates,
    tools,
)
from culpable._evidence.detectors.scan import Finding, Need, Scan
from culpable._model.evidence import Method

Grade: TypeAlias = Literal["fault", "sign", "hint"]
Find: TypeAlias = Callable[[Scan], Iterable[Finding]]


@dataclass(frozen=True)
class Detector:
    """One row of the table."""

    name: str
    """The category of what it finds. Users name it in `expected=` and in `Weights.hints`."""
    grade: Grade
    """A fault accuses its step, a sign warns of it, and a hint only adds to its suspicion."""
    find: Find | None
    """The function that looks for it. `None` if an adapter or another detector reports it."""
    advice: str = ""
    """One sentence on what to do about it. A hint has none."""
    _: KW_ONLY
    needs: Need | None = None
    """It is skipped in a run that lacks this."""
    weight: float = 0.40
    """What a finding adds to a step's suspicion."""
    method: Method = "fault"
    """The method of a fault's check, which `_model/methods.py` tells the rule how to weigh."""
    softens_a_fault: bool = False
    """It is a sign that takes a fault's place, so it is looked for at once, with the faults."""
    yields_to: str | None = None
    """A detector that sees the same event. Where that one names a step, this one does not."""


def _hint(name: str, find: Find, weight: float) -> Detector:
    """Return the row of a hint. Only its first finding counts, and only in a bad run."""

    def first(scan: Scan) -> Iterable[Finding]:
        if not scan.bad:
            return ()
        return itertools.islice(find(scan), 1)

    return Detector(name, "hint", first, weight=weight)


_REPLIES = (
    Detector(
        "cut_off",
        "fault",
        replies.cut_off,
        "Raise the model's token limit, or check its finish reason and ask again.",
        needs="shortfalls",
    ),
    Detector(
        "filtered",
        "fault",
        replies.filtered,
        "Check the finish reason, and handle a withheld reply instead of passing it on.",
        needs="shortfalls",
    ),
    Detector(
        "unfinished",
        "fault",
        replies.unfinished,
        "Check the finish reason, and continue the reply or ask again instead of passing it on.",
        needs="shortfalls",
    ),
    Detector(
        "refusal",
        "fault",
        replies.refusals,
        "Look at what the prompt asked for, and handle a refusal instead of passing it on.",
        needs="models",
    ),
    Detector(
        "repetition",
        "fault",
        replies.repetition,
        "Ask again, with a higher temperature or a penalty on repeats.",
        needs="models",
    ),
    Detector(
        "unparsed_call",
        "fault",
        replies.unparsed_calls,
        "Send the parse error back to the model, or use strict tool schemas.",
        needs="shortfalls",
    ),
    Detector(
        "unparsed_output",
        "fault",
        replies.unparsed_output,
        "Ask again with the error, or fail the step instead of going on with a default.",
        needs="shortfalls",
    ),
    Detector(
        "call_as_text",
        "fault",
        replies.calls_as_text,
        "Check that the model and its server's chat template support tool calls.",
        needs="models",
    ),
    Detector(
        "unknown_tool",
        "fault",
        replies.unknown_tools,
        "Make the prompt name only the tools and agents that the model is offered.",
        needs="models",
    ),
    Detector(
        "blank_reply",
        "sign",
        replies.blank,
        "Ask again when a reply has neither text nor a tool call.",
        needs="models",
    ),
    Detector(
        "unfilled_prompt",
        "sign",
        templates.unfilled_prompts,
        "Format the template before it is sent; a message object is never formatted.",
        needs="models",
    ),
    Detector(
        "unfilled_answer",
        "sign",
        templates.unfilled_answers,
        "Give the step the value, or tell its model to leave no blanks.",
    ),
    Detector(
        "null_in_answer",
        "sign",
        templates.nulls_in_answers,
        "Raise where the value is not to be had, or word the answer for that case.",
    ),
)
_DAMAGE = (
    Detector(
        "picture_as_text",
        "sign",
        damage.pictures_as_text,
        "Send the picture as an image block; as base64 in a text, the model cannot see it.",
        needs="models",
    ),
    Detector(
        "prompt_cut",
        "sign",
        damage.cut_prompts,
        "Raise the server's context length (num_ctx in Ollama), or shorten the prompt.",
        needs="models",
    ),
    Detector(
        "masked_argument",
        "sign",
        damage.masked_arguments,
        "Put the real value back before the tool runs, or leave unmasked what the tool needs.",
        needs="tools",
    ),
    Detector(
        "reasoning_in_answer",
        "sign",
        damage.reasoning_in_answers,
        "Turn on the server's reasoning parser, or strip the tags from the reply.",
        needs="models",
    ),
    Detector(
        "handoff_as_text",
        "sign",
        damage.handoffs_as_text,
        "Tell the model to call the handoff tool, or set tool_choice to require a call.",
        needs="models",
    ),
)
_TOOLS = (
    Detector(
        "tool_error",
        "fault",
        errors.tool_errors,
        "Fix the tool or its arguments; if this is normal, list it in expected=.",
        needs="tools",
        weight=0.30,
        method="error",
    ),
    Detector(
        "tool_refusal",
        "sign",
        None,
        "If the tool was right to say no, list this in expected=.",
        weight=0.30,
    ),
    Detector(
        "caught_error",
        "sign",
        None,
        "If this is normal, list the exception's class in expected=.",
        weight=0.30,
    ),
    Detector(
        "lost_item",
        "sign",
        errors.lost_items,
        "Try the item again, or have the result say that it is missing.",
        needs="errors",
        weight=0.30,
        softens_a_fault=True,
    ),
    Detector(
        "arguments",
        "fault",
        None,
        "Describe the tool's arguments better, and show the model its error.",
    ),
    Detector(
        "wrong_argument",
        "fault",
        errors.wrong_arguments,
        "Pass the id on in code, or have the model look it up before it uses it.",
        needs="tools",
        method="error",
    ),
    Detector(
        "hosted_tool_error",
        "sign",
        replies.hosted_tool_errors,
        "Check the status of the provider's tool calls in the reply before using its text.",
        needs="models",
    ),
    Detector(
        "swallowed_error",
        "sign",
        tools.swallowed_errors,
        "Raise the error or route on it, so that its text is not taken for content.",
    ),
    Detector(
        "error_page",
        "sign",
        tools.error_pages,
        "Check the response's status before using its body.",
    ),
    Detector(
        "nothing_found",
        "sign",
        tools.nothing_found,
        "Check the query and the index, and have the next step say when nothing was found.",
    ),
    Detector(
        "timeout",
        "sign",
        tools.timeouts,
        "Allow it more time, or tell the next step that its result is missing.",
        needs="cancelled",
    ),
    Detector(
        "claimed_action",
        "sign",
        actions.claimed_actions,
        "Confirm an action from its tool's result, and not from the model's word.",
        needs="models",
    ),
    Detector(
        "repeated_action",
        "fault",
        actions.repeated_actions,
        "Give the action an idempotency key, or move it after the pause or out of the retry.",
        needs="actions",
    ),
)
_CALLS = (
    Detector(
        "unapproved_call",
        "fault",
        calls.unapproved_calls,
        "Run the call as the person left it, and ask the model outside the step that pauses.",
        needs="pauses",
    ),
    Detector(
        "rejected_call",
        "fault",
        calls.rejected_calls,
        "Route a rejected call past the tools, and take it out of the calls that are waiting.",
        needs="models",
    ),
    Detector(
        "skipped_call",
        "sign",
        calls.skipped_calls,
        "Run every call in a reply, or turn off parallel tool calls.",
        needs="models",
    ),
    Detector(
        "undeclared_argument",
        "sign",
        None,
        "Use a strict schema, or have the tool refuse arguments that it does not know.",
    ),
    Detector(
        "unguarded_action",
        "sign",
        actions.unguarded_actions,
        "Run the guardrail before the agent, with run_in_parallel=False.",
        needs="actions",
    ),
)
_FACTS = (
    Detector(
        "changed_value",
        "sign",
        facts.changed_values,
        "Copy the value from its source in code, or give the step checks=[grounded].",
        needs="models",
        yields_to="wrong_argument",
    ),
    Detector(
        "invented_value",
        "sign",
        facts.invented_values,
        "Give the model the fact, or tell it to say when its sources lack one.",
        needs="models",
    ),
    Detector(
        "invented_argument",
        "sign",
        facts.invented_arguments,
        "Have the model ask for the id or look it up, and have the tool refuse unknown ones.",
        yields_to="wrong_argument",
    ),
    Detector(
        "empty_summary",
        "sign",
        facts.empty_summaries,
        "Tell the summary which figures, ids and links to keep, or pass them on beside it.",
        needs="models",
    ),
    Detector(
        "dropped_value",
        "sign",
        complaints.dropped_values,
        "Tell the step what its reader needs, or pass the value on in a field of its own.",
        needs="signals",
    ),
    Detector(
        "disputed_value",
        "sign",
        complaints.disputed_values,
        "Compare the step's output with its source, and give it checks=[grounded].",
        needs="signals",
    ),
    _hint("unsourced_value", facts.unsourced_values, 0.20),
)
_STATE = (
    Detector(
        "lost_history",
        "sign",
        state.lost_histories,
        "Give the key a reducer such as add_messages, and keep the request when trimming.",
        needs="graph",
    ),
    Detector(
        "doubled_list",
        "sign",
        state.doubled_lists,
        "Return only the new items, or use a reducer that skips those it has.",
        needs="graph",
    ),
    Detector(
        "stale_result",
        "sign",
        state.stale_results,
        "Reset the key at the start of each turn.",
        needs="graph",
    ),
    Detector(
        "unwritten_output",
        "sign",
        state.unwritten_outputs,
        "Make every route to the end pass through a node that writes the output.",
        needs="graph",
    ),
    Detector(
        "blank_output",
        "sign",
        state.blank_outputs,
        "Raise where the step has nothing to give, or have its reader handle that.",
    ),
    Detector("invalid_state", "sign", None, "Write a value of the type that the state declares."),
    Detector(
        "dropped_key",
        "fault",
        None,
        "Declare the key in the state's schema, or correct its spelling.",
    ),
    Detector(
        "write_conflict", "fault", None, "Give the key a reducer, or let one branch write it."
    ),
    Detector(
        "reducer_error", "fault", None, "Write a value of the type that the key's reducer takes."
    ),
    Detector(
        "unusable_value",
        "fault",
        None,
        "If the value may be like this, have the consumer handle it. If not, mend the producer, "
        "and state what is needed with accepts= on the consumer.",
    ),
)
_CONTROL = (
    Detector(
        "loop",
        "fault",
        loops.loops,
        "Give the loop a way out, and show each round what the last one tried.",
        method="loop",
    ),
    Detector(
        "call_limit",
        "fault",
        control.call_limits,
        "Find why it needed so many calls, or raise the limit.",
        needs="models",
    ),
    Detector(
        "early_join",
        "sign",
        control.early_joins,
        "Wait for all the branches, with add_edge([a, b], node) or defer=True.",
        needs="repeats",
    ),
    Detector(
        "dropped_handoff",
        "sign",
        control.dropped_handoffs,
        "Turn off parallel tool calls for this agent, or run the others as tools.",
        needs="models",
    ),
    Detector(
        "misleading_route",
        "fault",
        control.misled_routers,
        "Hold the value to the routes that exist, or give the router a default.",
        needs="checks",
    ),
    Detector(
        "goto_nowhere", "fault", None, "Route to a node that exists, or add the missing route."
    ),
    Detector(
        "unanswered_tool_call",
        "fault",
        None,
        "Add a result for each tool call before the history goes on.",
    ),
)
_BASELINE = (
    Detector(
        "departure",
        "sign",
        None,
        "If the change is meant, learn the baseline again. If not, hold the step to a contract.",
    ),
)
_HINTS = (
    _hint("invention", hints.inventions, 0.60),
    _hint("unsupported_claim", hints.unsupported_claims, 0.35),
    _hint("commitment", hints.commitment, 0.25),
    _hint("unrecovered_error", hints.unrecovered_errors, 0.15),
    Detector("quoted", "hint", complaints.quoted_values, weight=0.50),
)

_ROWS = _REPLIES + _DAMAGE + _TOOLS + _CALLS + _FACTS + _STATE + _CONTROL + _BASELINE + _HINTS
DETECTORS = {each.name: each for each in _ROWS}
"""Every detector, by its name."""
