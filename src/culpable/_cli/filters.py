"""The flags that choose among runs, for `show`, `diagnose`, `verify` and `freeze`."""

import argparse
import math
import re
import time
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from typing import get_args

from culpable._cli.application import unknown_in_runs
from culpable._cli.reading import Found
from culpable._io.present.units import first_few
from culpable._model import Json, Run, Verdict
from culpable._model.cause import UNEXPLAINED
from culpable._model.errors import InputError
from culpable._model.metadata import text_of
from culpable._model.run import goes_by, names_of_step
from culpable._model.text import either, quoted, shortened
from culpable._model.verdict import Status, run_in
from culpable._model.workers import label_at, worker_of
from culpable._scores import verdict_on

_AGO = re.compile(r"(\d+(?:\.\d+)?) ?([smhdw])")
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}


def add_filters(parser: argparse.ArgumentParser, one_run: str) -> None:
    """Add the flags. `one_run` says what `--run` does."""
    add = parser.add_argument_group("which runs").add_argument
    add("--run", dest="id", metavar="ID", help=f"{one_run}; a unique part of its id will do")
    add(
        "--status",
        action="extend",
        type=_statuses,
        help="with one of these statuses, separated by commas",
    )
    add(
        "--agent",
        action="append",
        metavar="NAME",
        help="in which this agent ran, under this name or an alias; repeat it to require several",
    )
    add(
        "--cause",
        metavar="NAME",
        help="whose cause is this agent, or a handoff from it; `input` is the run's input",
    )
    add(
        "--fingerprint",
        action="append",
        type=_fingerprint,
        help="with this cause, as the log and score name it; its start will do; "
        "repeat it to allow several",
    )
    add(
        "--text",
        action="append",
        type=_text,
        help="that hold this text, in any case, in a value, error, reason, comment, name or id; "
        "repeat it to require several",
    )
    add("--thread", metavar="ID", help="the turns of this thread")
    add("--tag", action="append", help="with this tag; repeat it to require several")
    add_where(add)
    add(
        "--since",
        type=_time,
        metavar="TIME",
        help="started since this time, such as 2h, 7d or 2026-03-01T09:00 (UTC)",
    )
    add("--until", type=_time, metavar="TIME", help="started before this time")
    parser.set_defaults(agent=[], tag=[], since=-math.inf, until=math.inf)


def add_where(add: Callable[..., object]) -> None:
    """Add `--where`, given the `add_argument` of a parser or a group."""
    add(
        "--where",
        action="append",
        type=_pair,
        default=[],
        metavar="KEY=VALUE",
        help="whose metadata has this value; repeat it to require several",
    )


def has_values(run: Run, pairs: Sequence[tuple[str, str]]) -> bool:
    """Whether a run's metadata has all that `--where` asks for."""
    for key, wanted in pairs:
        if key not in run.metadata:
            return False
        value = run.metadata[key]
        if wanted not in (text_of(value), str(value)):  # Both `true` and `True` will do.
            return False
    return True


def single_run(found: Found, part: str | None) -> list[tuple[str, Run | Verdict]]:
    """Return the records of the one run that `--run` names. The list is empty if there is none.

    A whole id beats the ids that only contain it. Otherwise `part` must be in just one run's id.
    Without a `part`, there must be just one run.
    """
    ids: dict[str, None] = {}
    records = []
    for file, stored in found:
        run = run_in(stored)
        if goes_by(run, part or ""):
            ids[run.id] = None
            if len(ids) == 1 or run.id == part:
                records.append((file, stored))
    if part in ids:
        return [(file, stored) for file, stored in records if run_in(stored).id == part]
    if len(ids) > 1:
        some = first_few([shortened(run_id, 60) for run_id in ids], 3)
        advice = "name one with --run ID" if part is None else "give more of the id"
        raise InputError(f"{len(ids):,} runs match ({some}): {advice}")
    return records


class RunFilter:
    """Applies the filters, and remembers enough to say why nothing matched."""

    def __init__(self, args: argparse.Namespace) -> None:
        self._args = args
        self._agents_seen: set[str] = set()
        self._tags_seen: set[str] = set()
        self._keys_seen: set[str] = set()
        self._untimed = self.read = self.chosen = 0

    def among(self, found: Found) -> Found:
        """Yield the runs that pass, each as its verdict if a filter needed that."""
        args = self._args
        found = self._noting(found)
        if args.id is not None:
            found = single_run(found, args.id)
        for file, run in found:
            if not self._run_passes(run_in(run)):
                continue
            if args.status or args.cause is not None or args.fingerprint:
                run = verdict_on(run)
                if not self._verdict_passes(run):
                    continue
            if args.text and not _holds(run_in(run), args.text):
                continue
            self.chosen += 1
            yield file, run

    def _noting(self, found: Found) -> Found:
        """Yield every run, and note the names in it, by which `why_none` finds a misspelt one."""
        args = self._args
        for file, stored in found:
            run = run_in(stored)
            self.read += 1
            if args.agent or args.cause is not None:
                self._agents_seen |= _agents_in(run)
            if args.tag:
                self._tags_seen.update(run.tags)
            if args.where:
                self._keys_seen.update(run.metadata)
            yield file, stored

    def _verdict_passes(self, verdict: Verdict) -> bool:
        args = self._args
        if args.status and verdict.status not in args.status:
            return False
        if args.cause is not None and args.cause not in _names_of_cause(verdict):
            return False
        fingerprint = verdict.fingerprint or ""
        return not args.fingerprint or fingerprint.startswith(tuple(args.fingerprint))

    def _run_passes(self, run: Run) -> bool:
        args = self._args
        return (
            has_values(run, args.where)
            and self._is_in_time(run)
            and (not args.agent or _agents_in(run).issuperset(args.agent))
            and set(run.tags).issuperset(args.tag)
            and args.thread in (None, run.thread)
        )

    def _is_in_time(self, run: Run) -> bool:
        since, until = self._args.since, self._args.until
        if (since, until) == (-math.inf, math.inf):
            return True
        if run.started_at is None:
            self._untimed += 1
            return False
        return bool(since <= run.started_at < until)

    def why_none(self) -> str:
        """Return the sentence that says why no run has passed."""
        args = self._args
        agents = list(args.agent)
        if args.cause not in (None, "input"):
            agents.append(args.cause)
        for what, names, known in (
            ("agent", agents, self._agents_seen),
            ("tag", args.tag, self._tags_seen),
            ("metadata key", dict(args.where), self._keys_seen),
        ):
            for name in names:
                if name not in known:
                    return unknown_in_runs(what, name, known)
        return self._what_was_asked()

    def _what_was_asked(self) -> str:
        args = self._args
        sentence = f"no run of the {self.read:,} read matches"
        if args.id is not None:
            sentence += f" and has {quoted(args.id)} in its id"
        if args.thread is not None:
            sentence += f" on the thread {quoted(args.thread)}"
        for text in args.text or ():
            sentence += f" and holds {quoted(text)}"
        for key, value in args.where:
            sentence += f" and has {quoted(value)} under {quoted(key)}"
        if args.fingerprint:
            sentence += f" and has the fingerprint {either(args.fingerprint)}"
        if self._untimed:
            sentence += f"; {self._untimed:,} have no start time"
        return sentence


def _agents_in(run: Run) -> set[str]:
    return {name for step in run.steps for name in names_of_step(step)}


def _names_of_cause(verdict: Verdict) -> tuple[str, ...]:
    if verdict.cause is None:
        return ()
    if verdict.cause.step is None:
        return ("input",)
    run = verdict.run
    step = run.steps[verdict.cause.step]
    return label_at(run, step.index), *names_of_step(worker_of(run, step)), *names_of_step(step)


def _holds(run: Run, texts: list[str]) -> bool:
    """Whether each of `texts` stands in a value, an error, a failed check, a comment or a name."""
    waiting: list[Json] = [run.id, run.name, run.thread, run.trace_id, *run.tags, *run.aliases]
    waiting += (run.metadata, run.input, run.output, run.error)
    waiting += (signal.value for signal in run.signals)
    waiting += (check.reason for check in run.checks if check.status == "fail")
    for step in run.steps:
        waiting += (step.label, step.input, step.output, step.error, step.state, step.changed)
    missing, seen = set(texts), set()
    while waiting and missing:
        value = waiting.pop()
        if value is None or id(value) in seen:  # Steps share the history that they were given.
            continue
        if isinstance(value, dict | list):
            seen.add(id(value))
            waiting += value
            if isinstance(value, dict):
                waiting += value.values()
        else:
            folded = str(value).casefold()
            missing = {text for text in missing if text not in folded}
    return not missing


def _text(text: str) -> str:
    if not text:
        raise argparse.ArgumentTypeError("there is nothing to look for")
    return text.casefold()


def _pair(text: str) -> tuple[str, str]:
    key, has_sign, value = text.partition("=")
    if not (key and has_sign):
        raise argparse.ArgumentTypeError(f"{quoted(text)} is not KEY=VALUE, such as customer=C-501")
    return key, value


def _fingerprint(text: str) -> str:
    given = text.strip().lower()
    if not re.fullmatch(f"[0-9a-f]{{1,12}}|{UNEXPLAINED}", given):
        raise argparse.ArgumentTypeError(
            f"{quoted(text)} is no fingerprint: the log and score give 12 hexadecimal digits, "
            f"or {UNEXPLAINED}"
        )
    return given


def _statuses(text: str) -> list[str]:
    names = [name.strip().lower() for name in text.split(",")]
    for name in names:
        if name not in get_args(Status):
            raise argparse.ArgumentTypeError(f"{quoted(name)} is not {either(get_args(Status))}")
    return names


def _time(text: str) -> float:
    ago = _AGO.fullmatch(text.strip())
    if ago:
        return time.time() - float(ago[1]) * _SECONDS[ago[2]]
    try:
        when = datetime.fromisoformat(text.strip().removesuffix(" UTC"))
    except ValueError:
        raise argparse.ArgumentTypeError(
            f"{quoted(text)} is no time: write 30m, 2h, 7d, 2026-03-01 or 2026-03-01T09:00+01:00"
        ) from None
    return when.replace(tzinfo=when.tzinfo or UTC).timestamp()
