"""How much of the review's text is new, when a chat is played turn by turn.

    python benchmarks/review_turns.py RUNS.jsonl

Each conversation goes through `create_agent` with a checkpointer, one run a turn. Text is new if no
earlier question of that chat began with it, so that a provider's cache could not serve it. No model
is asked: the judge finds nothing.
"""

import argparse
import logging
import os
import statistics
from pathlib import Path

from answering import Metered
from chats.recorded_agent import open_chat
from chats.script import Chat, chat_of
from review import chosen, written_out

from culpable import Monitor
from culpable.testing import ScriptedJudge

TARGET = 2.0


def questions_on(chat: Chat) -> list[str]:
    """Play a chat, and return what the judge was sent for each turn."""
    judge = Metered(ScriptedJudge(review={}))
    say = open_chat(chat, "chat", monitor=Monitor(judge=judge))
    for turn in chat.turns:
        say(turn.said)
    return judge.prompts


def new_text(questions: list[str]) -> int:
    total = 0
    for number, question in enumerate(questions):
        starts = [os.path.commonprefix([question, old]) for old in questions[:number]]  # noqa: RUF071
        total += len(question) - max(map(len, starts), default=0)
    return total


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("runs", type=Path, metavar="RUNS.jsonl")
    parser.add_argument("--count", type=int, default=60, help="how many chats (60)")
    options = parser.parse_args()
    logging.getLogger("culpable").setLevel(logging.ERROR)
    ratios, in_all = [], []
    for row in chosen(options.runs, "test", options.count):
        if row["messages"][-1]["role"] == "tool":
            continue  # It was cut off before the reply that would end its last turn.
        questions = questions_on(chat_of(row["messages"]))
        size = len(written_out(row["messages"]))
        ratios.append(new_text(questions) / size)
        in_all.append(sum(map(len, questions)) / size)
    print(
        f"{len(ratios)} chats. New text is {statistics.fmean(ratios):.2f} times the chat's, and at "
        f"most {max(ratios):.2f} (target {TARGET:g}). "
        f"All text is {statistics.fmean(in_all):.1f} times."
    )
    return int(statistics.fmean(ratios) > TARGET)


if __name__ == "__main__":
    raise SystemExit(main())
