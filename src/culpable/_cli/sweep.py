"""`culpable diagnose --judge`: a judge reads many stored runs, within a budget, and only once."""

import argparse
import os
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeAlias

from culpable._evidence.judging.limits import estimated_tokens
from culpable._evidence.judging.prompt import asking_for
from culpable._evidence.judging.question import Judge, Question
from culpable._io.present.terminal.progress import Progress
from culpable._io.store.files import files_in
from culpable._io.store.folder import Store, Superseded
from culpable._model import Run, Verdict
from culpable._model.methods import finished_review
from culpable._model.text import counted, one_line
from culpable._model.verdict import run_in
from culpable._monitor.monitor import Monitor

Found: TypeAlias = Iterable[tuple[str, Run | Verdict]]
Diagnose: TypeAlias = Callable[[Monitor, Run, bool], Verdict]
"""Gives a monitor's verdict on a run, and records it if the flag is set."""

_SECONDS_FOR_A_RUN = 600.0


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


class Sweep:
    """Plans what a judge will be asked about some runs, says so, and then asks it.

    Args:
        args: The command's options.
        judge: The judge that `--judge` names.
        monitor_with: Makes the command's monitor, with further options.
        diagnose: Diagnoses one run as the command's options say.
    """

    def __init__(
        self,
        args: argparse.Namespace,
        judge: Judge,
        monitor_with: Callable[..., Monitor],
        diagnose: Diagnose,
    ) -> None:
        self._args = args
        self._judge = judge
        self._monitor_with = monitor_with
        self._diagnose = diagnose
        self._planned: dict[str, int] = {}
        """The estimated tokens of each run to diagnose, by its id. 0 if it needs no question."""
        self._stores: dict[str, Store | None] = {}
        self._spent = 0
        self._left_for_later = 0

    def plan(self, found: Found) -> None:
        """Choose the runs that fit the budget, and say on standard error what will be sent."""
        estimate = _Estimate(self._judge)
        monitor = self._monitor_with(judge=estimate)
        total = questions = unkept = 0
        with Progress() as progress:
            for file, each in found:
                progress.show(f"{len(self._planned):,} runs counted")
                run = self._as_last_kept(file, run_in(each))
                if run.id in self._planned:
                    continue
                estimate.sizes.clear()
                self._diagnose(monitor, run, False)
                tokens = estimated_tokens(sum(estimate.sizes))
                if tokens and self._is_over_budget(total + tokens):
                    self._left_for_later += 1
                    continue
                self._planned[run.id] = tokens
                total += tokens
                questions += len(estimate.sizes)
                unkept += bool(tokens) and self._store_for(file) is None
        self._announce(questions, total, unkept)

    def verdicts(self, found: Found) -> Iterator[tuple[str, Verdict]]:
        """Yield the verdict on each planned run, in order, while later ones are being judged."""
        deadline = getattr(self._judge, "deadline", None) or _SECONDS_FOR_A_RUN
        monitor = self._monitor_with(judge=self._judge, deadline=deadline)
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
            if reported := verdict.cost.tokens_in + verdict.cost.tokens_out:
                self._spent += reported - estimate
            return file, verdict

        try:
            for file, each in found:
                estimate = self._planned.pop(run_in(each).id, None)
                if estimate is None:
                    continue
                if estimate and self._is_over_budget(self._spent + estimate):
                    self._left_for_later += 1
                    continue
                self._spent += estimate
                waiting.append((file, estimate, pool.submit(self._judged, monitor, file, each)))
                if len(waiting) >= 2 * workers:
                    yield next_verdict()
            while waiting:
                yield next_verdict()
        finally:
            progress.clear()
            pool.shutdown(cancel_futures=True)  # Questions under way are paid for, so keep them.
        if self._left_for_later:
            left = counted(self._left_for_later, "run")
            _tell(f"the token budget left {left} unread. Run this again to go on.")

    def _judged(self, monitor: Monitor, file: str, found: Run | Verdict) -> Verdict:
        run = self._as_last_kept(file, run_in(found))
        verdict = self._diagnose(monitor, run, False)
        store = self._store_for(file)
        has_answers = any(check.source == "model" and check.answered for check in verdict.checks)
        # A judge that is down must not turn the verdicts of the store that was read into gaps.
        if store is None or not (self._args.record or (verdict.cost.questions and has_answers)):
            return verdict
        try:
            return store.revise(verdict, unless=lambda latest: latest.signals != run.signals)
        except Superseded:  # It has feedback that this verdict did not weigh.
            recording = self._monitor_with(judge=self._judge, record=store.folder)
            return self._diagnose(recording, verdict.run, True)

    def _as_last_kept(self, file: str, run: Run) -> Run:
        """Return the run with its review, if an earlier sweep has kept one under `--record`."""
        store = self._store_for(file) if self._args.record else None
        kept = store.latest(run.id) if store else None
        return kept.run if kept and finished_review(kept.checks) else run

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
            _tell(f"of {runs}, none will be sent to {self._args.judge}.")
            return
        _tell(
            f"of {runs}, {to_read:,} will be sent to {self._args.judge}: "
            f"{counted(questions, 'question')} of about {tokens:,} tokens in all, "
            "and one more to confirm each harmful mistake."
        )
        if unkept:
            _tell(
                "add --record FOLDER to keep the answers, or a second run will pay for them again."
            )


def _is_among(folder: str, paths: Iterable[str]) -> bool:
    """Whether a folder is one of the paths on the command line, or lies inside one."""
    inner = os.path.abspath(folder)
    return any(os.path.commonpath([inner, os.path.abspath(p)]) == os.path.abspath(p) for p in paths)


def _tell(text: str) -> None:
    print(f"culpable: {one_line(text)}", file=sys.stderr, flush=True)
