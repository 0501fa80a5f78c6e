"""Scores 10,000 and 100,000 stored runs, beside a program that only parses their JSON.

    python benchmarks/scoring.py [--runs 100000] [--documents 3] [--keep FOLDER]

The runs are recorded by a real `Monitor`. Each measurement is a process of its own, start-up
included, timed in CPU seconds; the best of three counts. Exits 1 if a target is missed.
"""

import argparse
import json
import logging
import os
import random
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Literal, NamedTuple

from pydantic import BaseModel

from culpable import Monitor, Run, Step, agent

PARSE = """
import json, pathlib, sys
for path in pathlib.Path(sys.argv[1]).glob("*.jsonl"):
    with path.open() as file:
        for line in file:
            json.loads(line)
"""
PROSE = (
    "order refund invoice charged twice card account login password reset delivery late parcel "
    "policy days within return support please help the a of my was is not and for cannot"
)
WORDS = PROSE.split()


class Request(BaseModel):
    category: Literal["billing", "technical", "shipping"]
    text: str


def cites_a_source(step: Step) -> bool:
    return bool(step.output["sources"] is not None)


def is_approved(run: Run) -> bool:
    return bool(run.output["approved"])


def record(folder: Path, runs: int, documents: int) -> None:
    """A support pipeline with three routes, in which 5% of the runs fail in one of two ways."""
    dice = random.Random(runs)

    def text(words: int) -> str:
        return " ".join(dice.choices(WORDS, k=words)) + "."

    @agent(role="router", version="1", checks=[lambda step: "category" in step.output])
    def triage(ticket: dict[str, str]) -> dict[str, object]:
        labels = ["billing", "technical", "shipping", "refund_issue"]
        (category,) = dice.choices(labels, [50, 30, 18, 2])
        return {"category": category, "urgent": dice.random() < 0.2, "text": ticket["text"]}

    @agent(accepts=Request)
    def retrieve(request: dict[str, object]) -> dict[str, object]:
        found = [
            {"id": f"doc-{dice.randrange(10**6)}", "score": dice.random(), "text": text(40)}
            for _ in range(documents)
        ]
        return {"documents": found}

    def draft(found: dict[str, list[dict[str, str]]]) -> dict[str, object]:
        sources = [each["id"] for each in found["documents"]]
        return {"reply": text(25), "sources": None if dice.random() < 0.03 else sources}

    drafters = {
        name: agent(name=name, checks=[cites_a_source])(draft)
        for name in ("billing", "technical", "shipping")
    }

    @agent
    def comply(drafted: dict[str, object]) -> dict[str, object]:
        return {"reply": drafted["reply"], "approved": drafted["sources"] is not None}

    def support(ticket: dict[str, str]) -> dict[str, object]:
        request = triage(ticket)
        drafter = drafters.get(str(request["category"]))
        result = comply((drafter or drafters["technical"])(retrieve(request)))  # type: ignore[arg-type]
        return result if drafter else result | {"approved": False}

    logging.getLogger("culpable").setLevel(logging.ERROR)
    monitor = Monitor(record=folder, outcome=is_approved, strict=False, judge="")
    for number in range(runs):
        monitor.run(support, {"id": f"T-{number}", "text": text(15)})


class Cost(NamedTuple):
    seconds: float
    megabytes: float


def measured(
    *arguments: object, output: Path | str = os.devnull, allowed: tuple[int, ...] = (0,)
) -> Cost:
    """The cost of running Python with these arguments, which must end in an `allowed` status."""
    with open(output, "w") as file, tempfile.TemporaryFile("w+") as errors:
        command = [sys.executable, *map(str, arguments)]
        process = subprocess.Popen(command, stdout=file, stderr=errors)
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        errors.seek(0)
        said = errors.read()
    if process.returncode not in allowed or "Traceback" in said:
        sys.exit(f"{arguments} exited with {process.returncode}\n{said}")
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return Cost(usage.ru_utime + usage.ru_stime, peak / 1e6)


def compare(folder: Path, runs: int, documents: int) -> bool:
    stores = {count: folder / f"{count}-runs-{documents}" for count in (runs // 10, runs)}
    for count, store in stores.items():
        if not store.exists():
            record(store, count, documents)
    small, large = stores.values()
    card, page = folder / "scorecard.json", folder / "report.html"
    rounds = [
        (
            measured("-c", PARSE, large),
            measured("-m", "culpable", "score", small, "--json"),
            measured("-m", "culpable", "score", large, "--json", output=card),
        )
        for _ in range(3)
    ]
    parsing, tenth, whole = map(min, zip(*rounds, strict=True))
    if json.loads(card.read_text())["runs"] != runs:
        sys.exit("not every run was scored")
    measured("-m", "culpable", "report", large, "-o", page)
    size = sum(file.stat().st_size for file in large.iterdir())
    print(f"{runs:,} runs of {size / runs / 1000:.1f} KB, scored in {whole.seconds:.1f} s")
    print(f"a tenth of them in {tenth.seconds:.2f} s; parsing alone in {parsing.seconds:.2f} s")
    results = [
        ("peak memory, MB", max(each[2].megabytes for each in rounds), 200),
        ("time, over that for a tenth", whole.seconds / tenth.seconds, 12),
        ("time, over parsing alone", whole.seconds / parsing.seconds, 5),
        ("report, MB", page.stat().st_size / 1e6, 10),
    ]
    for name, value, limit in results:
        print(f"{name:<28} {value:6.1f}  {'within' if value <= limit else 'OVER'} {limit}")
    return all(value <= limit for _, value, limit in results)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--runs", type=int, default=100_000)
    parser.add_argument("--documents", type=int, default=3, help="retrieved in each run")
    parser.add_argument("--keep", type=Path, help="keep the recorded runs here, and reuse them")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        return 0 if compare(args.keep or Path(scratch), args.runs, args.documents) else 1


if __name__ == "__main__":
    sys.exit(main())
