"""Times each command and public call, beside a program that only parses the same JSON.

    python benchmarks/commands.py [--runs 5000] [--chats RUNS.jsonl [--count 200]]

A command is a process of its own, and times are CPU time. On ten runs it is mostly start-up, so it
stands beside `import culpable`. On many runs that start-up is taken off, and the rest stands beside
parsing. RUNS.jsonl has one conversation a line, with `messages`: these are stored, and timed too.
The calls are timed on ten of those as one chat, and on one. Exits 1 if a ratio is over its limit.
"""

import argparse
import json
import logging
import sys
import tempfile
import time
import timeit
from pathlib import Path
from typing import Literal

from pydantic import BaseModel
from scoring import PARSE, measured

import culpable
from culpable import Monitor, agent

FEW = 10
ROUNDS = 2
START_UP = 4
"""The most that a command may take on ten runs, in imports of the package."""
GROWTH = 3
"""The most that a call may take for each step of a long chat, in those for a short one."""
HERE = Path(__file__)


class Request(BaseModel):
    category: Literal["billing", "shipping"]


@agent(role="router")
def triage(ticket):
    category = "refund" if ticket["id"] % 25 == 1 else "billing"
    return {"category": category, "text": ticket["text"]}


@agent(accepts=Request)
def retrieve(request):
    return {"pages": [f"Page {n} on {request['text']} " * 8 for n in range(3)]}


@agent(checks=[lambda step: bool(step.output["reply"])])
def draft(found):
    return {"reply": f"See {found['pages'][0][:80]}"}


def support(ticket):
    return draft(retrieve(triage(ticket)))


def commands_on(store: Path, scratch: Path) -> dict[str, list[object]]:
    """The words of each command. `check` and `verify` know only `support`'s runs."""
    return {
        "show": ["show", store],
        "why": ["why", store, "refund"],
        "diagnose": ["diagnose", store],
        "score": ["score", store],
        "score --json": ["score", store, "--json"],
        "suggest": ["suggest", store],
        "report": ["report", store, "-o", scratch / "report.html"],
        "freeze": ["freeze", store, "-o", scratch / f"cases-{store.name}"],
        "check": ["check", store, "--agents", HERE],
        "verify": ["verify", store, "--pipeline", f"{HERE}:support", "--replayable"],
    }


def seconds(*words: object) -> float:
    # A gate exits with 1, as some runs failed, and `suggest` with 2 on too few.
    allowed = (0, 2) if "suggest" in words else (0, 1)
    return min(measured(*words, allowed=allowed).seconds for _ in range(ROUNDS))


def recorded(store: Path, runs: int) -> Path:
    monitor = Monitor(record=store, judge="")
    for number in range(runs):
        monitor.run(support, {"id": number, "text": f"order {number} was charged twice by card"})
    return store


def stored(store: Path, chats: list[list[object]]) -> Path:
    monitor = Monitor(record=store, judge="")
    for run in culpable.read(written(store.with_suffix(".json"), chats)):
        monitor.diagnose(run, record=True)
    return store


def written(path: Path, chats: list[list[object]]) -> Path:
    path.write_text("".join(f"{json.dumps(each)}\n" for each in chats), encoding="utf-8")
    return path


def time_commands(scratch: Path, runs: int, chats: list[list[object]]) -> bool:
    few = commands_on(recorded(scratch / "few", FEW), scratch)
    stores = {f"{runs:,} runs": recorded(scratch / "many", runs)}
    if chats:
        stores[f"{len(chats):,} chats"] = stored(scratch / "chats", chats)
    importing, idle = seconds("-c", "import culpable"), seconds("-c", PARSE, scratch / "few")
    parsing = {store: seconds("-c", PARSE, store) - idle for store in stores.values()}

    print(f"| command | {FEW} runs, over the import |", *(f"{n}, over parsing |" for n in stores))
    print("|---" * (2 + len(stores)) + "|")
    slowest = 0.0
    for name, words in ({"--help": ["--help"]} | few).items():
        start_up = seconds("-m", "culpable", *words)
        slowest = max(slowest, start_up)
        cells = [f"{start_up:.2f} s, {start_up / importing:.1f}x"]
        for store in stores.values():
            if name == "--help" or (name in ("check", "verify") and store.name == "chats"):
                cells.append("")
                continue
            whole = seconds("-m", "culpable", *commands_on(store, scratch)[name])
            cells.append(f"{whole:.1f} s, {(whole - start_up) / max(parsing[store], 1e-3):.0f}x")
        print("|", " | ".join([name, *cells]), "|", flush=True)
    return slowest <= START_UP * importing


def milliseconds_of_calls(scratch: Path, messages: list[object]) -> tuple[int, dict[str, float]]:
    """The number of a chat's steps, and the time of each public call on it."""
    path = written(scratch / f"chat-{len(messages)}.json", [messages])
    (run,) = culpable.read(path)
    monitor = Monitor(record=path.with_suffix(""), judge="")
    verdict = monitor.diagnose(run, record=True)
    calls = {
        "read": lambda: list(culpable.read(path)),
        "Monitor.diagnose, with warnings": lambda: Monitor(judge="").diagnose(run).warnings,
        "score": lambda: culpable.score(verdict),
        "feedback": lambda: monitor.feedback(run.id, rating=0, comment="That is the wrong order."),
        "str(verdict)": lambda: str(verdict),
        "verdict.to_dict": verdict.to_dict,
    }
    times = {}
    for name, call in calls.items():
        times[name] = 1000 * min(timeit.repeat(call, timer=time.process_time, repeat=3, number=1))
    return len(run.steps), times


def time_calls(scratch: Path, chats: list[list[object]]) -> bool:
    few, short = milliseconds_of_calls(scratch, chats[0])
    joined = [*chats[0], *(message for chat in chats[1:10] for message in chat[1:])]
    many, long = milliseconds_of_calls(scratch, joined)
    print(f"\n| call | {few} steps | {many} steps | growth for each step |\n|---|---|---|---|")
    growth = {name: long[name] / many / max(short[name] / few, 1e-6) for name in short}
    for name in short:
        print(f"| {name} | {short[name]:.2f} ms | {long[name]:.2f} ms | {growth[name]:.1f}x |")
    return max(growth.values()) <= GROWTH


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--runs", type=int, default=5000)
    parser.add_argument("--chats", type=Path, metavar="RUNS.jsonl")
    parser.add_argument("--count", type=int, default=200, help="how many chats (200)")
    options = parser.parse_args()
    logging.getLogger("culpable").setLevel(logging.ERROR)
    chats = []
    if options.chats:
        lines = options.chats.read_text(encoding="utf-8-sig").strip().split("\n")
        chats = [json.loads(line)["messages"] for line in lines[: options.count]]
    with tempfile.TemporaryDirectory() as scratch:
        is_within = time_commands(Path(scratch), options.runs, chats)
        if chats:
            is_within &= time_calls(Path(scratch), chats)
    limits = f"{START_UP}x the import on {FEW} runs, and {GROWTH}x growth"
    print(f"\n{'Within' if is_within else 'OVER'} the limits of {limits}.")
    return 0 if is_within else 1


if __name__ == "__main__":
    sys.exit(main())
