"""What a baseline adds to the cost of a recorded step with 1 KB.

    python benchmarks/baseline_cost.py

Times are CPU time. Contenders take turns, and each figure is the median of the rounds. Departures
are looked for when a verdict's warnings are first read, which the store and the log do.
"""

import logging
import statistics
import sys
import tempfile
import time

from overhead_parts import payloads

from culpable import Monitor, agent

STEPS, ROUNDS, RUNS = 10, 9, 60
LIMIT = 0.5
WORK = {
    "a word": lambda ticket: "done",
    "the ticket, with a label": lambda ticket: ticket | {"category": "billing"},
}


def pipeline_of(work):
    steps = [agent(name=f"step {number}")(work) for number in range(STEPS)]
    tickets = payloads.small(STEPS)

    def pipeline():
        for step, ticket in zip(steps, tickets, strict=True):
            step(ticket)

    return pipeline


def microseconds(monitors, pipeline, read):
    times = [[] for _ in monitors]
    for _ in range(ROUNDS):
        for monitor, rounds in zip(monitors, times, strict=True):
            start = time.process_time()
            for _ in range(RUNS):
                verdict = monitor.run(pipeline).verdict
                assert not (read and verdict.warnings)
            rounds.append((time.process_time() - start) / RUNS / STEPS * 1e6)
    return map(statistics.median, times)


def main() -> int:
    logging.disable(logging.WARNING)
    print("| each step returns | warnings | µs a step | with a baseline | added |")
    print("|---|---|---|---|---|")
    worst = 0.0
    for name, work in WORK.items():
        pipeline = pipeline_of(work)
        good = [Monitor().run(pipeline) for _ in range(150)]
        with tempfile.TemporaryDirectory() as folder:
            for use, record in (("not read", None), ("read", None), ("stored", folder)):
                monitors = Monitor(record=record), Monitor(record=record, baseline=good)
                plain, compared = microseconds(monitors, pipeline, use == "read")
                worst = max(worst, added := compared / plain - 1)
                print(f"| {name} | {use} | {plain:.0f} | {compared:.0f} | {added:.0%} |")
    print("\nMISSED the limit of 50%." if worst > LIMIT else "\nAll are within the limit of 50%.")
    return int(worst > LIMIT)


if __name__ == "__main__":
    sys.exit(main())
