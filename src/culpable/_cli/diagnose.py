"""`culpable diagnose`: a verdict on each run, by code or by a judge that reads each only once."""

import argparse
import functools
import json
import os
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import PurePath
from typing import Any, TypeAlias

from culpable._cli import flags
from culpable._cli.application import load_judge, load_specs, warn_of_unmatched
from culpable._cli.filters import RunFilter, add_filters
from culpable._cli.reading import Found, RunReader
from culpable._cli.scorecards import baseline_of
from culpable._contracts.spec import Spec
from culpable._evidence.judging.limits import estimated_tokens
from culpable._evidence.judging.prompt import asking_for
from culpable._evidence.judging.question import Judge, Question
from culpable._io.present.terminal.progress import Progress, tell
from culpable._io.present.units import first_few
from culpable._io.store.files import files_in
from culpable._io.store.folder import Store, Superseded
from culpable._model import Run, Signal, Verdict
from culpable._model.cause import fingerprint_of
from culpable._model.errors import InputError
from culpable._model.methods import finished_review
from culpable._model.run import goes_by, names_of_step
from culpable._model.sections import summarize
from culpable._model.text import counted, shortened
from culpable._model.values.paths import digest
from culpable._model.verdict import key_of, run_in
from culpable._monitor.monitor import Monitor, leave_unmatched
from culpable._scores import learn_baseline

_Verdicts: TypeAlias = Iterator[tuple[str, Verdict]]
"""Verdicts, each after the name of its run's file."""

_CAUSES_SHOWN = 20
_SECONDS_FOR_A_RUN = 600.0


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "A bad line or document is skipped with a warning. The exit status is 2 if nothing could "
        "be read, or if a file that you named gave nothing. With --scheduler, the files of a "
        "worker that dies are done again, so a judge may be paid twice for them."
    )
    flags.add_paths(parser)
    parser.add_argument(
        "--failed", action="store_true", help="the runs are known to be bad: look for the cause"
    )
    flags.add_agents(parser)
    flags.add_baseline(parser, "learn what is normal from")
    parser.add_argument(
        "--record", metavar="FOLDER", help="keep the verdicts in a run store, for other commands"
    )
    flags.add_scheduler(parser)
    parser.add_argument("--json", action="store_true", help="print one verdict a line, as JSON")
    add_filters(parser, "only this run")

    add = parser.add_argument_group("the judge").add_argument
    add("--judge", metavar="SPEC", help=f"{flags.JUDGE_HELP} (default: $CULPABLE_JUDGE, else none)")
    add(
        "--review",
        action=argparse.BooleanOptionalAction,
        help="whether it also reads runs that are not known to be bad (default: unless local)",
    )
    add(
        "--sample",
        type=flags.share,
        metavar="SHARE",
        help="only this share of the runs, such as 0.1",
    )
    add(
        "--token-budget",
        type=flags.count,
        metavar="N",
        help="send it no more than about N tokens",
    )
    add("--concurrency", type=flags.count, metavar="N", help="how many runs it reads at once (8)")


def run(args: argparse.Namespace, reader: RunReader) -> int:
    args.judge = args.judge or os.environ.get("CULPABLE_JUDGE")  # A worker may not have it set.
    if args.review and not args.judge:
        raise InputError("--review needs a judge: add --judge openai:MODEL")
    if args.token_budget and args.scheduler:
        raise InputError("--token-budget cannot be kept across a cluster: use --sample there")
    args.learnt = baseline_of(args, reader, with_habits=True)
    specs = load_specs(args)

    has_several_files = len(args.paths) > 1 or os.path.isdir(args.paths[0])
    statuses: Counter[str] = Counter()
    causes: Counter[tuple[str, str]] = Counter()
    agents_seen: set[str] = set()
    warned_of: set[str] = set()
    for file, verdict in _verdicts(args, reader, specs):
        for reason in {gap.reason for gap in verdict.gaps if gap.name == "baseline"} - warned_of:
            tell(f"warning: --baseline: {reason}")
            warned_of.add(reason)
        agents_seen.update(verdict.run.agents, *map(names_of_step, verdict.run.steps))
        if args.json:
            print(json.dumps(verdict.to_dict()), flush=True)
        else:
            summary = summarize(verdict).with_facts(read=_contents(verdict.run))
            if has_several_files:
                summary = summary.with_facts(file=file)
            if statuses:
                print()
            print(summary, flush=True)
        statuses[verdict.status] += 1
        if verdict.cause:
            key = key_of(verdict)
            causes[fingerprint_of(key), str(key)] += 1
    warn_of_unmatched(specs, agents_seen)
    closing = list(_closing(statuses, causes, args))
    if closing and not args.json:
        print("", *closing, sep="\n")
    return 0


def _verdicts(
    args: argparse.Namespace, reader: RunReader, specs: dict[str, Spec] | None
) -> _Verdicts:
    """Yield the verdicts on the chosen runs, and keep them as the options say."""
    if args.judge and not args.scheduler:
        sweep = _Sweep(args, specs)
        reader.keep_pipes(args.paths)
        sweep.plan(_chosen(args, reader.read(args.paths)))
        yield from sweep.verdicts(reader.read_again(args.paths))
        return
    store = Store(args.record) if args.record else None
    if args.scheduler and args.id is not None:
        # No worker sees all the ids, so they only search, and the one run is diagnosed here.
        verdicts = _diagnosed(args, reader.results_of(_candidates, args))
    else:
        verdicts = reader.results_of(_diagnosed, args)
    for file, verdict in verdicts:
        if store:
            store.write(verdict, revised=True)
        yield file, verdict


def _candidates(args: argparse.Namespace, found: Found) -> Found:
    """Return the runs that `--run` may mean."""
    return [(file, stored) for file, stored in found if goes_by(run_in(stored), args.id)]


def _diagnosed(args: argparse.Namespace, found: Found) -> _Verdicts:
    judge = load_judge(args.judge) if args.judge else ""
    diagnose = _diagnoser(args, load_specs(args), judge=judge)
    for file, run in _chosen(args, found):
        yield file, diagnose(run)


def _diagnoser(
    args: argparse.Namespace, specs: dict[str, Spec] | None, **options: Any
) -> Callable[[Run], Verdict]:
    """Return a function that diagnoses a run as the flags say. `options` are for its monitor."""
    baseline = args.learnt and learn_baseline(args.learnt)
    monitor = Monitor(review=args.review, baseline=baseline, **options)
    leave_unmatched(monitor, specs or {})  # The command reports them, for all the runs together.
    signals = [Signal(kind="failed")] if args.failed else []
    return functools.partial(
        monitor.diagnose, agents=specs, signals=signals, record="record" in options
    )


def _chosen(args: argparse.Namespace, found: Found) -> Iterator[tuple[str, Run]]:
    """Yield the runs that pass the filters and fall in the sample."""
    run_filter = RunFilter(args)
    for file, stored in run_filter.among(found):
        if _is_in_sample(run_in(stored), args.sample):
            yield file, run_in(stored)
    if run_filter.read and not run_filter.chosen and not args.scheduler:
        raise InputError(run_filter.why_none())


def _is_in_sample(run: Run, share: float | None) -> bool:
    """Whether a run is in the sample. That goes by its id, so a second sweep takes the same."""
    return share is None or int(digest(run.id)[:8], 16) < share * 16**8


def _contents(run: Run) -> str:
    """A line that counts a run's steps, calls and tokens, so that a bad export shows at once."""
    agents = list(dict.fromkeys(step.label for step in run.steps if step.kind == "agent"))
    named = first_few([shortened(name, 40) for name in agents], 5)
    kinds = Counter(step.kind for step in run.steps)
    counts = {
        "model call": kinds["model"],
        "tool call": kinds["tool"],
        "token": sum((step.tokens_in or 0) + (step.tokens_out or 0) for step in run.steps),
    }
    parts = [counted(len(run.steps), "step")]
    if named:
        parts[0] += f" ({named})"
    return ", ".join(parts + [counted(n, what) for what, n in counts.items() if n])


def _closing(
    statuses: Counter[str], causes: Counter[tuple[str, str]], args: argparse.Namespace
) -> Iterator[str]:
    if statuses.total() > 1:
        tally = ", ".join(f"{count} {status}" for status, count in statuses.most_common())
        yield f"{counted(statuses.total(), 'run')}: {tally}"
        for (fingerprint, cause), count in causes.most_common(_CAUSES_SHOWN):
            yield f"{count:>6,}  {fingerprint}  {shortened(cause, 300)}"
        if len(causes) > _CAUSES_SHOWN:
            yield f"        and {counted(len(causes) - _CAUSES_SHOWN, 'rarer cause')}"
    if args.judge:
        return
    if statuses["unchecked"] and not args.failed:
        yield (
            "Code sees only faults of form. To have a model read the runs, "
            "add --judge openai:MODEL. If they are known to be bad, add --failed."
        )
    if statuses["unexplained"]:
        yield (
            "Code alone found no cause; suspects only say where to look. "
            "To have a model read the run, add --judge openai:MODEL or --judge local."
        )


class _Estimate:
    """Stands in for a judge, finds nothing wrong, and adds up what it would have been sent."""

    def __init__(self, judge: Judge) -> None:
        self.max_chars = getattr(judge, "max_chars", None)
        self.reviews_unasked = getattr(judge, "reviews_unasked", True)
        self.generate = self._generate if callable(getattr(judge, "generate", None)) else None
        self.sizes: list[int] = []

    def grade(self, question: Question, /) -> bool:
        self.sizes.append(len(question.prompt))
        return True

    def _generate(self, prompt: str, schema: Any) -> Any:
        self.sizes.append(len(asking_for(prompt, schema)))
        return {"checks": "", "mistakes": []}


class _Sweep:
    """Plans what a judge will be asked about some runs, says so, and then asks it."""

    def __init__(self, args: argparse.Namespace, specs: dict[str, Spec] | None) -> None:
        self._args = args
        self._judge = load_judge(args.judge)
        self._diagnoser = functools.partial(_diagnoser, args, specs)
        self._planned: dict[str, int] = {}
        """The estimated tokens of each run to diagnose, by its id. 0 if it needs no question."""
        self._stores: dict[str, Store | None] = {}
        self._spent = 0
        self._left_for_later = 0

    def plan(self, runs: Iterable[tuple[str, Run]]) -> None:
        """Choose the runs that fit the budget, and say on standard error what will be sent."""
        estimate = _Estimate(self._judge)
        diagnose = self._diagnoser(judge=estimate)
        total = questions = unkept = 0
        with Progress() as progress:
            for file, run in runs:
                progress.show(f"{len(self._planned):,} runs counted")
                if run.id in self._planned:
                    continue
                estimate.sizes.clear()
                diagnose(self._as_last_kept(file, run))
                tokens = estimated_tokens(sum(estimate.sizes))
                if tokens and self._is_over_budget(total + tokens):
                    self._left_for_later += 1
                    continue
                self._planned[run.id] = tokens
                total += tokens
                questions += len(estimate.sizes)
                if tokens and self._store_for(file) is None:
                    unkept += 1
        self._announce(questions, total, unkept)

    def verdicts(self, found: Found) -> _Verdicts:
        """Yield the verdict on each planned run, in order, while later ones are being judged."""
        deadline = getattr(self._judge, "deadline", None) or _SECONDS_FOR_A_RUN
        diagnose = self._diagnoser(judge=self._judge, deadline=deadline)
        workers = self._args.concurrency or getattr(self._judge, "concurrency", None) or 8
        total = len(self._planned)
        waiting: deque[tuple[str, int, Future[Verdict]]] = deque()
        pool = ThreadPoolExecutor(workers)
        progress = Progress()

        def next_verdict() -> tuple[str, Verdict]:
            file, estimate, coming = waiting.popleft()
            done = total - len(self._planned) - len(waiting) - 1
            progress.show(f"{done:,} of {total:,} runs, about {self._spent:,} tokens")
            verdict = coming.result()
            progress.clear()
            reported = verdict.cost.tokens_in + verdict.cost.tokens_out
            if reported:
                self._spent += reported - estimate
            return file, verdict

        try:
            for file, stored in found:
                run = run_in(stored)
                estimate = self._planned.pop(run.id, None)
                if estimate is None:
                    continue
                if estimate and self._is_over_budget(self._spent + estimate):
                    self._left_for_later += 1
                    continue
                self._spent += estimate
                waiting.append((file, estimate, pool.submit(self._judged, diagnose, file, run)))
                if len(waiting) >= 2 * workers:
                    yield next_verdict()
            while waiting:
                yield next_verdict()
        finally:
            progress.clear()
            pool.shutdown(cancel_futures=True)  # Questions under way are paid for, so keep them.
        if self._left_for_later:
            left = counted(self._left_for_later, "run")
            tell(f"the token budget left {left} unread. Run this again to go on.")

    def _judged(self, diagnose: Callable[[Run], Verdict], file: str, run: Run) -> Verdict:
        run = self._as_last_kept(file, run)
        verdict = diagnose(run)
        store = self._store_for(file)
        has_answers = any(check.source == "model" and check.answered for check in verdict.checks)
        # A judge that is down must not turn the verdicts of the store that was read into gaps.
        if store is None or not (self._args.record or (verdict.cost.questions and has_answers)):
            return verdict
        try:
            return store.revise(verdict, unless=lambda latest: latest.signals != run.signals)
        except Superseded:  # It has feedback that this verdict did not weigh.
            return self._diagnoser(judge=self._judge, record=store.folder)(verdict.run)

    def _as_last_kept(self, file: str, run: Run) -> Run:
        """Return the run with its review, if an earlier sweep has kept one under `--record`."""
        store = self._store_for(file)
        if store and self._args.record:
            kept = store.latest(run.id)
            if kept and finished_review(kept.checks):
                return kept.run
        return run

    def _store_for(self, file: str) -> Store | None:
        """Return where a run's verdict is kept: under `--record`, or in the run's own store.

        The options that suppose something about the runs leave that store as it is.
        """
        args = self._args
        if not args.record and (args.failed or args.agents):
            return None
        folder = args.record or os.path.dirname(file)
        if folder not in self._stores:
            store = Store(folder)
            is_given_store = os.path.isdir(folder) and _is_among(folder, args.paths)
            is_usable = args.record or (is_given_store and files_in(store.folder))
            self._stores[folder] = store if is_usable else None
        return self._stores[folder]

    def _is_over_budget(self, tokens: int) -> bool:
        return self._args.token_budget is not None and tokens > self._args.token_budget

    def _announce(self, questions: int, tokens: int, unkept: int) -> None:
        to_read = sum(map(bool, self._planned.values()))
        runs = counted(len(self._planned) + self._left_for_later, "run")
        if not to_read:
            tell(f"of {runs}, none will be sent to {self._args.judge}.")
            return
        tell(
            f"of {runs}, {to_read:,} will be sent to {self._args.judge}: "
            f"{counted(questions, 'question')} of about {tokens:,} tokens in all, "
            "and one more to confirm each harmful mistake."
        )
        if unkept:
            tell(
                "add --record FOLDER to keep the answers, or a second run will pay for them again."
            )


def _is_among(folder: str, paths: Iterable[str]) -> bool:
    """Whether a folder is one of the paths on the command line, or lies inside one."""
    inner = PurePath(os.path.abspath(folder))
    return any(inner.is_relative_to(os.path.abspath(path)) for path in paths)
