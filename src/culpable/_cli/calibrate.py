"""`culpable calibrate`: how often a judge agrees with your labels."""

import argparse
import json
import os
import sys
import time
from pathlib import Path
from typing import Any

from culpable._cli.application import load_judge
from culpable._cli.reading import RunReader
from culpable._evidence.judging.question import Judge
from culpable._evidence.judging.session import JudgeSession, NoAnswer
from culpable._io.formats.labelled import LabelledCase, read_labelled
from culpable._io.present.terminal.console import Blocks, Terminal, table
from culpable._io.present.terminal.progress import Progress
from culpable._model.errors import InputError
from culpable._model.text import error_text
from culpable._runtime.plans import Batch, Plan, run_sync

_WORDS = {True: "pass", False: "fail"}
_MISTAKES = {None: "unanswered", "fail": "false alarm", "pass": "miss"}
"""What a wrong answer is called."""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "A case needs rubric, output and expected (pass or fail). It may have id, input, kind, "
        "agent, reference and the other fields of a Question. A file can also be one JSON array. "
        "An unanswered case counts as wrong."
    )
    parser.add_argument(
        "cases",
        nargs="+",
        type=Path,
        help="files or folders of JSON lines, each with rubric, input, output and expected",
    )
    parser.add_argument(
        "--judge",
        default=os.environ.get("CULPABLE_JUDGE"),
        help="local, local:<model>, openai:<model>, or your own as MODULE:NAME "
        "(default: $CULPABLE_JUDGE)",
    )
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def run(args: argparse.Namespace, reader: RunReader) -> int:
    if not args.judge:
        raise InputError("Name a judge: --judge local, or --judge openai:<model>")
    cases = read_labelled(args.cases)
    judge = load_judge(args.judge)
    run_sync(_prepare(judge))
    results: list[dict[str, Any]] = []
    with Progress() as progress:
        for case in cases:
            progress.show(f"case {len(results) + 1} of {len(cases)}")
            results.append(_result(judge, case))
    summary = {"judge": args.judge, **_summary(results)}
    if args.json:
        print(json.dumps(summary))
    else:
        Terminal(sys.stdout, wrap=False).print(_view(summary))
    return 0


def _prepare(judge: Judge) -> Plan[None]:
    """Load the judge's model first, so that it is no part of the time for a case."""
    prepare = getattr(judge, "prepare", None)
    if prepare:
        (result,) = yield Batch([prepare])
        if isinstance(result, BaseException):
            raise InputError(f"The judge could not start: {error_text(result)}")


def _result(judge: Judge, case: LabelledCase) -> dict[str, Any]:
    # A session for each case, so that none is answered from a cache or skipped after an outage.
    session = JudgeSession(judge)
    started = time.monotonic()
    (answer,) = run_sync(session.grade([case.question]))
    return {
        "id": case.name,
        "expected": _WORDS[case.should_pass],
        "answer": None if isinstance(answer, NoAnswer) else _WORDS[bool(answer.passed)],
        "reason": answer.reason,
        "seconds": time.monotonic() - started,
        "tokens": session.cost.tokens_in + session.cost.tokens_out,
    }


def _mistakes(results: list[dict[str, Any]]) -> list[tuple[str, str, str]]:
    """Return the kind, the case's id and the judge's reason for each wrong answer."""
    wrong = (result for result in results if result["answer"] != result["expected"])
    return [(_MISTAKES[result["answer"]], result["id"], result["reason"]) for result in wrong]


def _summary(results: list[dict[str, Any]]) -> dict[str, Any]:
    mistakes = [mistake for mistake, _, _ in _mistakes(results)]
    right = len(results) - len(mistakes)
    return {
        "cases": len(results),
        "right": right,
        "accuracy": right / len(results),
        "false_alarms": mistakes.count("false alarm"),
        "misses": mistakes.count("miss"),
        "unanswered": mistakes.count("unanswered"),
        "seconds_a_case": sum(result["seconds"] for result in results) / len(results),
        "tokens_a_case": sum(result["tokens"] for result in results) / len(results),
        "results": results,
    }


def _view(summary: dict[str, Any]) -> Blocks:
    results, cases = summary["results"], summary["cases"]
    if summary["right"] < cases:
        yield table(_mistakes(results))
        yield ""
    good = sum(result["expected"] == "pass" for result in results)
    figures = {
        "judge": summary["judge"],
        "accuracy": f"{summary['right']} of {cases} ({summary['accuracy']:.1%})",
        "false alarms": f"{summary['false_alarms']} of {good} that should pass",
        "misses": f"{summary['misses']} of {cases - good} that should fail",
        "unanswered": f"{summary['unanswered']}, counted as wrong",
        "seconds a case": f"{summary['seconds_a_case']:.2f}",
        "tokens a case": f"{summary['tokens_a_case']:,.0f}",
    }
    yield table(figures.items())
