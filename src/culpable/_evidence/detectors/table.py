"""The one list of detectors, and the advice that goes with each.

To add one:

1. Write a function in this package that takes a `Scan` and yields a `Finding` for each step at
   fault. Compare fields of the record, and leave the meaning of words to the judge:

       def empty_arguments(scan: Scan) -> Iterator[Finding]:
           for call in scan.calls:
               # Arguments that did not parse are a text or `None`.
               if isinstance(call.arguments, dict) and "" in call.arguments.values():
                   yield Finding(call.reply.speaker.index, f"left {call.name}'s input empty")

2. Give it a row in `_ROWS`, as a sign to begin with, and a sentence in `_ADVICE`:

       _sign("empty_argument", calls.empty_arguments, needs="models"),
       "empty_argument": "Make the argument required.",

3. Test it in `tests/evidence/detectors/`, on its fault and on healthy runs that look like it.
   `kit.py` there scripts a model, and its `finding(verdict)` returns what fired.
4. Add it to the list for its grade in `docs/detectors.md`, or `tests/monitor/test_warnings.py`
   fails.
5. Run `python benchmarks/real_runs.py RUNS.jsonl` on real conversations. We ship none: `--help`
   says what to put in the file. On good runs, all faults together may fire on 1%, one sign on 5%
   and all signs on 15%. What fires more often is a hint.
"""

import functools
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


def reported_elsewhere(scan: Scan) -> Iterable[Finding]:
    """The function of a row that is only there for its name, its weight and its advice."""
    return ()


@dataclass(frozen=True)
class Detector:
    """One row of the table."""

    grade: Grade
    """A fault accuses its step, a sign warns of it, and a hint only adds to its suspicion."""
    name: str
    """The category of what it finds. Users name it in `expected=` and in `Weights.hints`."""
    find: Find = reported_elsewhere
    """The function that looks for it."""
    _: KW_ONLY
    needs: Need | None = None
    """It is skipped in a run that lacks this."""
    weight: float = 0.40
    """What a finding adds to a step's suspicion."""
    method: Method = "fault"
    """The method of a fault's check, which `_model/methods.py` tells the rule how to weigh."""
    softens_a_fault: bool = False
    """It is a sign that downgrades a fault, so it runs with the faults."""
    yields_to: str | None = None
    """A detector that sees the same event. Where that one names a step, this one does not."""

    @property
    def advice(self) -> str:
        """One sentence on what to do about a finding. A hint has none."""
        return _ADVICE.get(self.name, "")


_fault = functools.partial(Detector, "fault")
_sign = functools.partial(Detector, "sign")


def _hint(name: str, find: Find, weight: float) -> Detector:
    """Return the row of a hint. Only its first finding counts, and only in a bad run."""

    def find_first(scan: Scan) -> Iterable[Finding]:
        if not scan.bad:
            return ()
        return itertools.islice(find(scan), 1)

    return Detector("hint", name, find_first, weight=weight)


_ROWS = (
    # These are looked for in every run.
    _fault("cut_off", replies.cut_off, needs="shortfalls"),
    _fault("filtered", replies.filtered, needs="shortfalls"),
    _fault("unfinished", replies.unfinished, needs="shortfalls"),
    _fault("refusal", replies.refusals, needs="models"),
    _fault("repetition", replies.repetition, needs="models"),
    _fault("unparsed_call", replies.unparsed_calls, needs="shortfalls"),
    _fault("unparsed_output", replies.unparsed_output, needs="shortfalls"),
    _fault("call_as_text", replies.calls_as_text, needs="models"),
    _fault("unknown_tool", replies.unknown_tools, needs="models"),
    _fault("tool_error", errors.tool_errors, needs="tools", weight=0.30, method="error"),
    _sign("lost_item", errors.lost_items, needs="errors", weight=0.30, softens_a_fault=True),
    _fault("wrong_argument", errors.wrong_arguments, needs="tools", method="error"),
    _fault("repeated_action", actions.repeated_actions, needs="actions"),
    _fault("unapproved_call", calls.unapproved_calls, needs="pauses"),
    _fault("rejected_call", calls.rejected_calls, needs="models"),
    _fault("loop", loops.loops, method="loop"),
    _fault("call_limit", control.call_limits, needs="models"),
    _fault("misleading_route", control.misled_routers, needs="checks"),
    # These wait until the run is bad, or its warnings are read.
    _sign("blank_reply", replies.blank, needs="models"),
    _sign("unfilled_prompt", templates.unfilled_prompts, needs="models"),
    _sign("unfilled_answer", templates.unfilled_answers),
    _sign("null_in_answer", templates.nulls_in_answers),
    _sign("picture_as_text", damage.pictures_as_text, needs="models"),
    _sign("prompt_cut", damage.cut_prompts, needs="models"),
    _sign("masked_argument", damage.masked_arguments, needs="tools"),
    _sign("reasoning_in_answer", damage.reasoning_in_answers, needs="models"),
    _sign("handoff_as_text", damage.handoffs_as_text, needs="models"),
    _sign("hosted_tool_error", replies.hosted_tool_errors, needs="models"),
    _sign("swallowed_error", tools.swallowed_errors),
    _sign("error_page", tools.error_pages),
    _sign("nothing_found", tools.nothing_found),
    _sign("timeout", tools.timeouts, needs="cancelled"),
    _sign("claimed_action", actions.claimed_actions, needs="models"),
    _sign("skipped_call", calls.skipped_calls, needs="models"),
    _sign("unguarded_action", actions.unguarded_actions, needs="actions"),
    _sign("changed_value", facts.changed_values, needs="models", yields_to="wrong_argument"),
    _sign("invented_value", facts.invented_values, needs="models"),
    _sign("invented_argument", facts.invented_arguments, yields_to="wrong_argument"),
    _sign("empty_summary", facts.empty_summaries, needs="models"),
    _sign("dropped_value", complaints.dropped_values, needs="signals"),
    _sign("disputed_value", complaints.disputed_values, needs="signals"),
    _sign("lost_history", state.lost_histories, needs="graph"),
    _sign("doubled_list", state.doubled_lists, needs="graph"),
    _sign("stale_result", state.stale_results, needs="graph"),
    _sign("unwritten_output", state.unwritten_outputs, needs="graph"),
    _sign("blank_output", state.blank_outputs),
    _sign("early_join", control.early_joins, needs="repeats"),
    _sign("dropped_handoff", control.dropped_handoffs, needs="models"),
    # These are looked for when suspects are ranked.
    _hint("unsourced_value", facts.unsourced_values, weight=0.20),
    _hint("invention", hints.inventions, weight=0.60),
    _hint("unsupported_claim", hints.unsupported_claims, weight=0.35),
    _hint("commitment", hints.commitment, weight=0.25),
    _hint("unrecovered_error", hints.unrecovered_errors, weight=0.15),
    Detector("hint", "quoted", complaints.quoted_values, weight=0.50),
    # These are reported by an adapter, the recording, a baseline or another detector.
    _sign("tool_refusal", weight=0.30),
    _sign("caught_error", weight=0.30),
    _fault("arguments"),
    _sign("undeclared_argument"),
    _sign("invalid_state"),
    _fault("dropped_key"),
    _fault("write_conflict"),
    _fault("reducer_error"),
    _fault("unusable_value"),
    _fault("goto_nowhere"),
    _fault("unanswered_tool_call"),
    _sign("departure"),
)
DETECTORS = {detector.name: detector for detector in _ROWS}
"""Every detector, by its name."""

_ADVICE = {
    "cut_off": "Raise the model's token limit, or check its finish reason and ask again.",
    "filtered": "Check the finish reason, and handle a withheld reply instead of passing it on.",
    "unfinished": (
        "Check the finish reason, and continue the reply or ask again instead of passing it on."
    ),
    "refusal": "Look at what the prompt asked for, and handle a refusal instead of passing it on.",
    "repetition": "Ask again, with a higher temperature or a penalty on repeats.",
    "unparsed_call": "Send the parse error back to the model, or use strict tool schemas.",
    "unparsed_output": (
        "Ask again with the error, or fail the step instead of going on with a default."
    ),
    "call_as_text": "Check that the model and its server's chat template support tool calls.",
    "unknown_tool": "Make the prompt name only the tools and agents that the model is offered.",
    "tool_error": "Fix the tool or its arguments; if this is normal, list it in expected=.",
    "lost_item": "Try the item again, or have the result say that it is missing.",
    "wrong_argument": "Pass the id on in code, or have the model look it up before it uses it.",
    "repeated_action": (
        "Give the action an idempotency key, or move it after the pause or out of the retry."
    ),
    "unapproved_call": (
        "Run the call as the person left it, and ask the model outside the step that pauses."
    ),
    "rejected_call": (
        "Route a rejected call past the tools, and take it out of the calls that are waiting."
    ),
    "loop": "Give the loop a way out, and show each round what the last one tried.",
    "call_limit": "Find why it needed so many calls, or raise the limit.",
    "misleading_route": "Hold the value to the routes that exist, or give the router a default.",
    "blank_reply": "Ask again when a reply has neither text nor a tool call.",
    "unfilled_prompt": (
        "Format the template before it is sent; a message object is never formatted."
    ),
    "unfilled_answer": "Give the step the value, or tell its model to leave no blanks.",
    "null_in_answer": "Raise where the value is not to be had, or word the answer for that case.",
    "picture_as_text": (
        "Send the picture as an image block; as base64 in a text, the model cannot see it."
    ),
    "prompt_cut": "Raise the server's context length (num_ctx in Ollama), or shorten the prompt.",
    "masked_argument": (
        "Put the real value back before the tool runs, or leave unmasked what the tool needs."
    ),
    "reasoning_in_answer": (
        "Turn on the server's reasoning parser, or strip the tags from the reply."
    ),
    "handoff_as_text": (
        "Tell the model to call the handoff tool, or set tool_choice to require a call."
    ),
    "hosted_tool_error": (
        "Check the status of the provider's tool calls in the reply before using its text."
    ),
    "swallowed_error": "Raise the error or route on it, so that its text is not taken for content.",
    "error_page": "Check the response's status before using its body.",
    "nothing_found": (
        "Check the query and the index, and have the next step say when nothing was found."
    ),
    "timeout": "Allow it more time, or tell the next step that its result is missing.",
    "claimed_action": "Confirm an action from its tool's result, and not from the model's word.",
    "skipped_call": "Run every call in a reply, or turn off parallel tool calls.",
    "unguarded_action": "Run the guardrail before the agent, with run_in_parallel=False.",
    "changed_value": "Copy the value from its source in code, or give the step checks=[grounded].",
    "invented_value": "Give the model the fact, or tell it to say when its sources lack one.",
    "invented_argument": (
        "Have the model ask for the id or look it up, and have the tool refuse unknown ones."
    ),
    "empty_summary": (
        "Tell the summary which figures, ids and links to keep, or pass them on beside it."
    ),
    "dropped_value": (
        "Tell the step what its reader needs, or pass the value on in a field of its own."
    ),
    "disputed_value": "Compare the step's output with its source, and give it checks=[grounded].",
    "lost_history": (
        "Give the key a reducer such as add_messages, and keep the request when trimming."
    ),
    "doubled_list": "Return only the new items, or use a reducer that skips those it has.",
    "stale_result": "Reset the key at the start of each turn.",
    "unwritten_output": "Make every route to the end pass through a node that writes the output.",
    "blank_output": "Raise where the step has nothing to give, or have its reader handle that.",
    "early_join": "Wait for all the branches, with add_edge([a, b], node) or defer=True.",
    "dropped_handoff": "Turn off parallel tool calls for this agent, or run the others as tools.",
    "tool_refusal": "If the tool was right to say no, list this in expected=.",
    "caught_error": "If this is normal, list the exception's class in expected=.",
    "arguments": "Describe the tool's arguments better, and show the model its error.",
    "undeclared_argument": (
        "Use a strict schema, or have the tool refuse arguments that it does not know."
    ),
    "invalid_state": "Write a value of the type that the state declares.",
    "dropped_key": "Declare the key in the state's schema, or correct its spelling.",
    "write_conflict": "Give the key a reducer, or let one branch write it.",
    "reducer_error": "Write a value of the type that the key's reducer takes.",
    "unusable_value": (
        "If the value may be like this, have the consumer handle it. If not, mend the producer, "
        "and state what is needed with accepts= on the consumer."
    ),
    "goto_nowhere": "Route to a node that exists, or add the missing route.",
    "unanswered_tool_call": "Add a result for each tool call before the history goes on.",
    "departure": (
        "If the change is meant, learn the baseline again. If not, hold the step to a contract."
    ),
}
