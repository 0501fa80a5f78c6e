"""Whether `culpable verify` streams: its time and memory on a store, and on one ten times as large.

    python benchmarks/verify.py [RUNS]

Each run has three steps and a payload of 2 KB. A quarter each are fixed, still failing, newly
broken and still good. Every measurement is a process of its own: the command's CPU time once
the application is imported, and the process's peak memory. It needs Linux.
"""

import contextlib
import io
import json
import logging
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import TypedDict

from langgraph.graph import START, StateGraph

from culpable import Monitor, agent
from culpable._cli import main as culpable
from culpable_adapters.langgraph import watch

MOST_TIME, MOST_MEMORY = 13, 1.15
FOUND = {"recorded": (0, 1), "today": (1, 2)}[os.environ.get("VERSION", "today")]


class Ticket(TypedDict, total=False):
    number: int
    text: str
    pages: list[str]
    reply: str


@agent(checks=[lambda step: bool(step.output["pages"])])
def search(ticket):
    return {"pages": [f"page {ticket['number']}"] * (ticket["number"] % 4 in FOUND)}


@agent
def draft(ticket):
    return {"reply": f"See {ticket['pages']}"}


@agent(effects=True)
def send(ticket):
    assert os.environ.get("VERSION") == "recorded", "an effect was repeated"


def functions(ticket):
    ticket = ticket | search(ticket)
    ticket = ticket | draft(ticket)
    send(ticket)
    return ticket


builder = StateGraph(Ticket).add_sequence([search, draft, send]).add_edge(START, "search")
graph = watch(builder.compile(), output="reply")


def record(pipeline, folder, runs):
    logging.disable(logging.WARNING)
    monitor = Monitor(record=folder)
    watched = watch(graph, monitor)
    for number in range(int(runs)):
        ticket = {"number": number, "text": os.urandom(1000).hex()}
        watched.invoke(ticket) if pipeline == "graph" else monitor.run(functions, ticket)


def measure(pipeline, folder, runs):
    start = time.process_time()
    with contextlib.redirect_stdout(io.StringIO()) as out:
        culpable(["verify", folder, "--pipeline", f"__main__:{pipeline}", "--json", "--replayable"])
    seconds, found = time.process_time() - start, json.loads(out.getvalue())
    for name in ("fixed", "still_failing", "newly_broken", "still_good"):
        assert found[name] == int(runs) // 4, found
    peak = re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    print(seconds, int(peak[1]) / 1024)


def in_a_process(job, *words, version="today"):
    command = [sys.executable, __file__, job, *map(str, words)]
    return subprocess.check_output(command, env=os.environ | {"VERSION": version}, text=True)


def main(fewer):
    print("| pipeline | runs | CPU seconds | ms a run | peak MB |\n|---|---|---|---|---|")
    ratios = {}
    for pipeline in ("functions", "graph"):
        figures = []
        for runs in (fewer, 10 * fewer):
            with tempfile.TemporaryDirectory() as folder:
                in_a_process("record", pipeline, folder, runs, version="recorded")
                seconds, peak = map(float, in_a_process("measure", pipeline, folder, runs).split())
            figures.append((seconds, peak))
            each = 1000 * seconds / runs
            print(
                f"| {pipeline} | {runs:,} | {seconds:.1f} | {each:.1f} | {peak:.0f} |", flush=True
            )
        ratios[pipeline] = [large / small for small, large in zip(*figures, strict=True)]
    for pipeline, (longer, larger) in ratios.items():
        print(f"{pipeline}: {longer:.1f} times the time, in {larger:.2f} times the memory")
    return int(any(t > MOST_TIME or m > MOST_MEMORY for t, m in ratios.values()))


if __name__ == "__main__":
    if sys.argv[1:2] in (["record"], ["measure"]):
        globals()[sys.argv[1]](*sys.argv[2:])
    else:
        sys.exit(main(int(sys.argv[1]) // 4 * 4 if sys.argv[1:] else 1000))
