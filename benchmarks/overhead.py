"""What recording and checking a run costs, beside other tracers in the same process.

    python benchmarks/overhead.py [step] [steps] [graph] [growth] [memory] [import]

Times are CPU time of the whole process, so exporters' threads count. Contenders take turns, and
each figure is the median of the rounds. Langfuse exports to memory, and LangSmith to a server on
loopback. It needs the `benchmarks` extra.
"""

import argparse
import gc
import logging
import os
import statistics
import subprocess
import sys
import tempfile
import time
import tracemalloc
from typing import Annotated, TypedDict

from overhead_parts import payloads, tracers
from overhead_parts.sink import sink
from overhead_parts.tracers import Tracer

from culpable import Monitor, agent

ROUNDS = 7
ROUND_SECONDS = 0.15
EXPORTING = ("langsmith", "LangChain's tracer")
TIMES_CHEAPER = 15


def race(contenders, given, received=None):
    """The CPU seconds that each contender takes for one run of `given`."""
    times = {name: [] for name in contenders}
    repeats = dict.fromkeys(contenders, 2)
    for _ in range(ROUNDS + 1):
        for name, tracer in contenders.items():
            before = received.value if received else 0
            gc.collect()
            start = time.process_time()
            for _ in range(repeats[name]):
                tracer.run(given)
            tracer.flush()
            times[name].append((time.process_time() - start) / repeats[name])
            repeats[name] = max(2, min(2000, int(ROUND_SECONDS / max(times[name][-1], 1e-9))))
            assert name not in EXPORTING or received.value > before, f"{name} exported nothing"
    return {name: statistics.median(each[1:]) for name, each in times.items()}


def table(title, head, rows):
    print(f"\n{title}\n")
    for row in (head, ["---"] * len(head), *rows):
        print("| " + " | ".join(row) + " |", flush=True)


def step():
    """The target: a step with 1 KB, in runs of ten, beside Langfuse's."""
    contenders = {
        "bare": tracers.bare(),
        "culpable": tracers.culpable(),
        "langfuse": tracers.fuse(),
    }
    times = race(contenders, payloads.small(10))
    ours = (times["culpable"] - times["bare"]) / 10 * 1e6
    theirs = (times["langfuse"] - times["bare"]) / 10 * 1e6
    print(
        f"\nA step with 1 KB costs {ours:.1f} microseconds, and {theirs:.0f} in Langfuse: "
        f"{theirs / ours:.1f} times cheaper. The target is {TIMES_CHEAPER}."
    )


def steps():
    with sink() as (url, received), tempfile.TemporaryDirectory() as folder:
        contenders = {
            "bare": tracers.bare(),
            "culpable": tracers.culpable(),
            "with the store": tracers.culpable(record=folder, record_limit=200_000_000),
            "langsmith": tracers.smith(url),
            "langfuse": tracers.fuse(),
            "OpenTelemetry": tracers.otel(),
        }
        for count in (10, 1):
            rows = []
            for label, make in payloads.PAYLOADS.items():
                times = race(contenders, make(count), received)
                bare = times.pop("bare")
                costs = {name: (each - bare) / count * 1e6 for name, each in times.items()}
                peer = min(costs["langsmith"], costs["langfuse"])
                ratios = [f"{peer / costs[name]:.1f}x" for name in ("culpable", "with the store")]
                rows.append([label, *(f"{each:,.0f}" for each in costs.values()), *ratios])
            head = ["payload", *costs, "cheaper by", "with the store"]
            table(f"Microseconds a step, in runs of {count}, verdict included", head, rows)
    off = race({"bare": tracers.bare(), "off": tracers.culpable(enabled=False)}, [None] * 1000)
    print(f"\nSwitched off, a step costs {(off['off'] - off['bare']) * 1000:.2f} microseconds.")


def ten_nodes(with_history):
    from langgraph.graph import END, START, StateGraph, add_messages

    class State(TypedDict):
        text: str
        count: int
        messages: Annotated[list, add_messages]

    def node(state):
        update = {"count": state["count"] + 1, "text": state["text"][::-1]}
        if with_history:
            update["messages"] = [("ai", state["messages"][-1].content)]
        return update

    builder, names = StateGraph(State), [f"node{number}" for number in range(10)]
    for name in names:
        builder.add_node(name, node)
    for source, target in zip([START, *names], [*names, END], strict=True):
        builder.add_edge(source, target)
    return builder.compile()


def graph():
    from langchain_core.tracers import LangChainTracer

    from culpable_adapters.langgraph import watch

    rows = []
    with sink() as (url, received):
        client = tracers.smith_client(url)
        for label, length in (("1 KB of state", 0), ("200 messages", 200)):
            bare = ten_nodes(length)
            traced = bare.with_config(callbacks=[LangChainTracer(client=client)])
            contenders = {
                "bare": Tracer(bare.invoke),
                "watched": Tracer(watch(bare, Monitor(outcome=lambda run: True)).invoke),
                "LangChain's tracer": Tracer(traced.invoke, client.flush),
            }
            state = {"text": payloads.text(1000), "count": 0, "messages": payloads.messages(length)}
            times = race(contenders, state, received)
            base = times.pop("bare")
            rows.append(
                [label, f"{base * 1000:.2f} ms", *(f"{t / base:.2f}x" for t in times.values())]
            )
    table("A graph of 10 nodes", ["state", "bare", *times], rows)


def growth():
    # One step in ten fails its check, so that the rule has work to do.
    step = agent(checks=[lambda step: step.index % 10 != 5])(tracers.work)
    monitor = Monitor(outcome=lambda run: False)

    def run(given):
        return monitor.run(lambda: [step(payload) for payload in given])

    def peak(given):
        gc.collect()  # Empties the free lists, whose objects would be used without being counted.
        tracemalloc.start()
        run(given)
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return most

    rows = []
    for label, sizes in {
        "300 to 3,000 steps": (payloads.small(300), payloads.small(3000)),
        "200 to 2,000 messages": (payloads.history(20, 200), payloads.history(20, 2000)),
    }.items():
        times = race({s: Tracer(lambda _, g=g: run(g)) for s, g in enumerate(sizes)}, None)
        rows.append(
            [label, f"{times[1] / times[0]:.1f}x", f"{peak(sizes[1]) / peak(sizes[0]):.1f}x"]
        )
    table("Ten times the size, the rule included", ["growth", "time", "memory"], rows)


def memory():
    tracer, given, held = tracers.culpable(), payloads.small(3), []
    for runs in (10_000, 90_000):
        for _ in range(runs):
            tracer.run(given)
        gc.collect()
        held.append(sys.getallocatedblocks())
    print(f"\nAllocated blocks after 10,000 runs: {held[0]:,}; after 100,000: {held[1]:,}.")


def importing():
    code = (
        "import time, wrapt, structlog; from pydantic import BaseModel, TypeAdapter;"
        "start = time.process_time(); import culpable; print(time.process_time() - start)"
    )
    # As after an install, the bytecode is there.
    with tempfile.TemporaryDirectory() as cache:
        env = os.environ | {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": cache}
        times = [
            float(subprocess.check_output([sys.executable, "-c", code], env=env)) for _ in range(8)
        ]
    seconds = statistics.median(times[1:])
    print(f"\n`import culpable` takes {seconds * 1000:.0f} ms beyond its dependencies.")


PARTS = {
    "step": step,
    "steps": steps,
    "graph": graph,
    "growth": growth,
    "memory": memory,
    "import": importing,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}; the default is all")
    chosen = parser.parse_args().parts or PARTS
    if unknown := set(chosen) - set(PARTS):
        parser.error(f"no such part: {', '.join(unknown)}")
    logging.getLogger("culpable").setLevel(logging.ERROR)
    logging.getLogger("langsmith").setLevel(logging.ERROR)
    gc.freeze()
    for name in chosen:
        PARTS[name]()
