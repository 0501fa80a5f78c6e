"""`culpable check`: holds recorded handoffs to today's contracts and preconditions."""

import argparse
import json
import sys
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

from culpable._cli import flags
from culpable._cli.application import load_specs, unmatched, warn_of_unmatched
from culpable._cli.reading import Found, RunReader
from culpable._contracts.spec import Spec
from culpable._io.present.terminal.console import Blocks, Terminal, more_than, section
from culpable._io.present.units import see
from culpable._model.errors import InputError
from culpable._model.text import counted, either
from culpable._model.verdict import run_in
from culpable._scores.contracts import Audit, audit_of
from culpable._scores.counts import Key, Occurrences, Results
from culpable._scores.figures import padded, score_of

_SHOWN = 20
_Row: TypeAlias = dict[str, Any]


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "It prints a row for each producer, consumer and field that breaks a contract, and counts "
        "the calls that each function in requires= would have blocked. It exits with 1 if there "
        "are any, and with 2 if nothing applies to any step. Rubrics, and values that were cut or "
        "redacted, are listed as unchecked."
    )
    flags.add_paths(parser)
    flags.add_agents(parser, required=True)
    flags.add_scheduler(parser)
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def run(args: argparse.Namespace, reader: RunReader) -> int:
    specs = load_specs(args) or {}
    binding = {name: spec for name, spec in specs.items() if _binds(spec)}
    if not binding:
        advice = "give an agent accepts=, returns= or requires="
        raise InputError(f"--agents {args.agents} has no contract: {advice}")
    audit = Audit()
    for part in reader.results_of(_audited, args):
        audit.merge(part)
    seen = {key[0] for key in audit.agents.rows}
    if not audit.contracts.rows:
        hint = unmatched(binding, seen)[:1]
        raise InputError(" ".join(["No contract applies to these runs.", *hint]))
    warn_of_unmatched(binding, seen)
    summary = _summary(audit)
    if args.json:
        print(json.dumps(summary))
    else:
        Terminal(sys.stdout, wrap=False).print(_view(summary))
    return 1 if audit.broken_runs else 0


def _audited(args: argparse.Namespace, found: Found) -> Iterator[Audit]:
    runs = (run_in(each) for _, each in found)
    yield audit_of(runs, load_specs(args) or {})


def _binds(spec: Spec) -> bool:
    return bool(spec.accepts or spec.returns or spec.requires)


def _row(names: tuple[str, ...], key: Key, seen: Occurrences) -> _Row:
    named = {name: part or None for name, part in zip(names, padded(key, len(names)), strict=True)}
    return named | {"count": seen.count, "runs": list(seen.ids[::-1])}


def _summary(audit: Audit) -> dict[str, Any]:
    whole = Results()
    for results in audit.contracts.rows.values():
        whole.merge(results)
    breaches = sorted(audit.breaches.rows.items(), key=lambda row: (-row[1].handoffs.count, row[0]))
    return {
        "runs": audit.runs,
        "broken_runs": audit.broken_runs,
        "score": score_of(whole).to_dict(),
        "violations": [
            _row(("producer", "consumer", "field", "expected"), key, breach.handoffs)
            | {"got": list(breach.got.first)}
            for key, breach in breaches
        ],
        "blocked": [
            _row(("agent", "rule"), key, calls.handoffs) | {"calls": list(calls.got.first)}
            for key, calls in sorted(audit.blocked.rows.items())
        ],
        "gaps": [
            _row(("agent", "contract", "reason"), key, audit.gaps.rows[key])
            for key in sorted(audit.gaps.rows)
        ],
        "contracts": [
            dict(zip(("agent", "contract"), padded(key, 2), strict=True))
            | score_of(audit.contracts.rows[key]).to_dict()
            for key in sorted(audit.contracts.rows)
        ],
    }


def _view(summary: dict[str, Any]) -> Blocks:
    yield from _section("WOULD BE BLOCKED", summary["blocked"], _blocked)
    yield from _section("BROKEN", summary["violations"], _violation)
    yield from _section("UNCHECKED", summary["gaps"], _gap)
    score = summary["score"]
    counts = ", ".join(f"{score[name]:,} {name}" for name in ("passed", "failed", "unchecked"))
    broken = f"{summary['broken_runs']:,}" if summary["broken_runs"] else "None"
    runs = counted(summary["runs"], "run")
    yield f"{broken} of {runs} broke today's contracts. Checks: {counts}."


def _section(heading: str, rows: list[_Row], lines_of: Callable[[_Row], list[str]]) -> Blocks:
    """Yield a heading, and under it the lines on each row, with its count beside the first."""
    if rows:
        cells = [(f"{row['count']:,}", lines_of(row)) for row in rows[:_SHOWN]]
        yield from (*section(heading, cells), *more_than(_SHOWN, rows), "")


def _blocked(row: _Row) -> list[str]:
    return [f"{row['agent']}, by {row['rule']}", *row["calls"]]


def _violation(row: _Row) -> list[str]:
    start = row["producer"] or "input"
    place = f"the output of {start}"
    if row["consumer"]:
        place = f"{start} -> {row['consumer']}"
    field, got = row["field"] or "the value", either(row["got"])
    return [f"{place}: {field} is {got}, expected {row['expected']}", see(row["runs"])]


def _gap(row: _Row) -> list[str]:
    return [f"{row['agent']}, {row['contract']}: {row['reason']}", see(row["runs"])]
