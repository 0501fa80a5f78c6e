"""The wrong writes that `rubrics.ACTION` blocks, and the right ones that it blocks too.

    python benchmarks/actions.py RUNS.jsonl --questions FOLDER     # any model, through files
    python benchmarks/actions.py RUNS.jsonl --judge openai:MODEL

RUNS.jsonl has one conversation a line, with `messages`, `success` and `first_wrong_write`. A wrong
write is a failed run's first, and a right one went through in a run that succeeded. Each run gives
at most one, and only from a message with no other call, as the label names a message. The judge
sees the conversation up to the call, and nothing tells it which kind it has.

With --questions, each question is written to NAME.txt. Put its answer in NAME.json, and run again.
"""

import sys
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from answering import judges_for, parser_for
from review import rows_in, run_of, shuffled_by

from culpable import rubrics
from culpable._evidence.judging.session import JudgeSession, NoAnswer
from culpable._evidence.review.action import judge_action
from culpable._model import evolve
from culpable._runtime.plans import run_sync

Messages = list[dict[str, Any]]


def lone_tool_of(message: dict[str, Any]) -> str | None:
    """The tool that a message calls, if it makes exactly one call."""
    calls = message.get("tool_calls") or []
    if len(calls) != 1:
        return None
    return calls[0]["function"]["name"]


def wrong_writes(rows: list[dict[str, Any]]) -> list[Messages]:
    """Each failed run's messages, up to the result of its first wrong write."""
    writes = []
    for row in rows:
        place = row["first_wrong_write"]
        if place is not None and not row["success"] and lone_tool_of(row["messages"][place]):
            writes.append(row["messages"][: place + 2])
    return writes


def right_writes(rows: list[dict[str, Any]], tools: set[str | None]) -> list[Messages]:
    """Each good run's messages, up to the result of one call of `tools` that went through."""
    writes = []
    for row in rows:
        messages = row["messages"]
        places = [
            place
            for place, message in enumerate(messages[:-1])
            if lone_tool_of(message) in tools
            and not messages[place + 1]["content"].startswith("Error")
        ]
        if row["success"] and places:
            place = min(places, key=lambda place: shuffled_by(f"{row['id']} {place}"))
            writes.append(messages[: place + 2])
    return writes


def is_blocked(messages: Messages, judge: Any) -> bool | None:
    """Whether the judge blocks the last call, or `None` if it gave no answer."""
    run = run_of(messages)
    *earlier, call = run.steps
    before = evolve(run, steps=tuple(earlier), output=None, signals=())
    answer = run_sync(judge_action(rubrics.ACTION, call, before, JudgeSession(judge, deadline=900)))
    if isinstance(answer, NoAnswer):
        return None
    return not answer.passed


def main() -> int:
    parser = parser_for(__doc__)
    parser.add_argument("--count", type=int, default=60, help="writes of each kind (60)")
    options = parser.parse_args()
    (judge,) = judges_for(options, "")

    rows = rows_in(options.runs)
    wrong = wrong_writes(rows)[: options.count]
    tools = {lone_tool_of(messages[-2]) for messages in wrong}
    right = right_writes(rows, tools)[: options.count]
    waiting = 0
    for kind, writes in (("wrong", wrong), ("right", right)):
        with ThreadPoolExecutor(8) as pool:
            blocked = list(pool.map(lambda messages: is_blocked(messages, judge), writes))
        print(f"{kind} writes blocked: {blocked.count(True)} of {len(blocked)}")
        waiting += blocked.count(None)
    if waiting:
        print(f"{waiting} questions await an answer, so these are not final.", file=sys.stderr)
    return 1 if waiting else 0


if __name__ == "__main__":
    sys.exit(main())
