"""`culpable check`: holds recorded handoffs to today's contracts and preconditions."""

import argparse
import json
import sys
from collections.abc import Iterator, Mapping
from typing import Any

from culpable._cli import inputs, scheduler
from culpable._contracts.spec import Spec
from culpable._io.present.terminal.console import (
    Blocks,
    Terminal,
    column,
    indented,
    literal,
    more_than,
    table,
)
from culpable._model.errors import InputError
from culpable._model.text import counted, either, one_line, shortened, unknown_name
from culpable._model.verdict import run_in
from culpable._scores.contracts import Audit, audit_of
from culpable._scores.counts import Key, Occurrences, Results
from culpable._scores.figures import padded, score_of

_SHOWN = 20


def configure(parser: argparse.ArgumentParser) -> None:
    inputs.add_paths(parser)
    inputs.add_agents(parser, required=True)
    scheduler.add_scheduler(parser)
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def run(args: argparse.Namespace, reader: inputs.RunReader) -> int:
    specs = inputs.agents(args) or {}
    if not any(map(_binds, specs.values())):
        raise InputError(
            one_line(
                f"--agents {args.agents} has no contract: "
                "give an agent accepts=, returns= or requires="
            )
        )
    audit = Audit()
    for part in scheduler.results(args, reader, _audited):
        audit.merge(part)
    unused = _unused(specs, audit)
    if not audit.contracts.rows:
        raise InputError(" ".join(["No contract applies to these runs.", *unused[:1]]))
    for warning in unused:
        print(f"culpable: warning: --agents: {warning}", file=sys.stderr)
    summary = _summary(audit)
    if args.json:
        print(json.dumps(summary))
    else:
        Terminal(sys.stdout, wrap=False).print(_view(summary))
    return 1 if audit.broken_runs else 0


def _audited(args: argparse.Namespace, found: scheduler.Found) -> Iterator[Audit]:
    runs = (run_in(each) for _, each in found)
    yield audit_of(runs, inputs.agents(args) or {})


def _unused(specs: Mapping[str, Spec], audit: Audit) -> list[str]:
    """A warning for each contract that matches no agent, and so would seem to have held."""
    seen = {key[0] for key in audit.agents.rows}
    used = {id(spec) for name, spec in specs.items() if name in seen}
    unused = {spec.name for spec in specs.values() if id(spec) not in used and _binds(spec)}
    return [shortened(unknown_name("agent", n, seen, "in these runs"), 400) for n in sorted(unused)]


def _binds(spec: Spec) -> bool:
    return bool(spec.accepts or spec.returns or spec.requires)


def _row(names: tuple[str, ...], key: Key, seen: Occurrences) -> dict[str, Any]:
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
    score = summary["score"]
    yield from _blocked(summary["blocked"])
    for label, rows in (("BROKEN", summary["violations"]), ("UNCHECKED", summary["gaps"])):
        cells = []
        for row in rows[:_SHOWN]:
            cells.append((f"{row['count']:,}", _violation(row) if "got" in row else _gap(row)))
            cells.append(("", f"see {' '.join(row['runs'][:2])}"))
        if rows:
            yield literal(label, "dim")
            yield indented(table([column(right=True), column()], cells))
            yield from (*more_than(_SHOWN, rows), "")
    runs, broken = counted(summary["runs"], "run"), summary["broken_runs"]
    counts = ", ".join(f"{score[name]:,} {name}" for name in ("passed", "failed", "unchecked"))
    verdict = f"{broken:,} of {runs} broke" if broken else f"None of {runs} broke"
    yield f"{verdict} today's contracts. Checks: {counts}."


def _blocked(rows: list[dict[str, Any]]) -> Blocks:
    cells = []
    for row in rows[:_SHOWN]:
        cells.append((f"{row['count']:,}", f"{row['agent']}, by {row['rule']}"))
        cells += [("", one_line(call)) for call in row["calls"]]
    if rows:
        yield literal("WOULD BE BLOCKED", "dim")
        yield indented(table([column(right=True), column()], cells))
        yield from (*more_than(_SHOWN, rows), "")


def _violation(row: dict[str, Any]) -> str:
    start = row["producer"] or "input"
    place = f"{start} -> {row['consumer']}" if row["consumer"] else f"the output of {start}"
    field, got = row["field"] or "the value", either(row["got"])
    return f"{place}: {field} is {got}, expected {row['expected']}"


def _gap(row: dict[str, Any]) -> str:
    return f"{row['agent']}, {row['contract']}: {row['reason']}"
