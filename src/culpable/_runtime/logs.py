"""The log events: through structlog if the application configured it, else the standard logger."""

import atexit
import logging
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from culpable._model import Cause, Check, Run, Suspect, Verdict
from culpable._model.cause import FAILED
from culpable._model.metadata import pairs_in
from culpable._model.text import one_line, shortened
from culpable._model.verdict import guard_actions, key_of
from culpable._model.workers import agents_around, declared_at, label_in
from culpable._runtime.forks import new_reentrant_lock, reset_in_child

_QUIET_SECONDS = 60
_LONGEST_VALUE = 600

_logger = logging.getLogger("culpable")


def log_verdict(verdict: Verdict) -> None:
    """Log the `culpable.verdict` event: a warning if the run failed, and otherwise information."""
    level = logging.WARNING if verdict.status in FAILED else logging.INFO
    _emit(level, "culpable.verdict", lambda: _verdict_fields(verdict))


def _verdict_fields(verdict: Verdict) -> dict[str, Any]:
    run = verdict.run
    fields: dict[str, Any] = {
        "run_id": run.id,
        "run_name": run.name,
        "status": verdict.status,
        "fingerprint": verdict.fingerprint,
    }
    if verdict.cause:
        fields |= _cause_fields(verdict, verdict.cause)
    else:
        fields["reason"] = verdict.symptom
        fields["suspects"] = ", ".join(_suspect(run, each) for each in verdict.suspects[:3]) or None
    for action, count in guard_actions(verdict).items():
        counted = f"{action.agent} {action.rule}={count}"
        fields[action.kind] = ", ".join(filter(None, (fields.get(action.kind), counted)))
    excused = (each for each in verdict.bystanders if each.excuse == "good_outcome")
    return fields | {
        "secondary": ", ".join(each.place for each in verdict.secondary) or None,
        "bystanders": ", ".join(each.place for each in verdict.bystanders) or None,
        "excused": "; ".join(map(_failure, excused)) or None,
        "warnings": ", ".join(f"{each.place} {each.category}" for each in verdict.warnings) or None,
        "gaps": len(verdict.gaps) or None,
        "first_gap": str(verdict.gaps[0]) if verdict.gaps else None,
        "run_thread": run.thread,
        "run_tags": ",".join(run.tags) or None,
        "run_metadata": ",".join(pairs_in(run.metadata)) or None,
        "trace_id": run.trace_id,
    }


def _cause_fields(verdict: Verdict, cause: Cause) -> dict[str, Any]:
    fields: dict[str, Any] = {"cause_kind": cause.kind, "cause_agent": cause.agent}
    if cause.owner:
        fields["cause_owner"] = cause.owner
    fields |= {
        "cause_consumer": cause.consumer,
        "cause_step": cause.step,
        "cause_within": agents_around(verdict.run, cause.step),
        "cause_field": key_of(verdict).field or None,
        "cause_version": declared_at(verdict.run, cause.step, "version"),
        "cause_source": cause.source,
        "category": cause.category,
        "reason": cause.reason,
        "basis": cause.basis,
    }
    if cause.basis == "suspected":
        fields["likely_cause"] = True
    return fields


def _suspect(run: Run, suspect: Suspect) -> str:
    label = label_in(run, suspect.step, suspect.agent)
    around = agents_around(run, suspect.step)
    if around:
        label = f"{around}/{label}"
    return f"{label} {suspect.share:.0%}"


def _failure(cause: Cause) -> str:
    return f"{cause.place} {cause.category}: {shortened(cause.reason, 160)}"


def log_violation(run_id: str | None, producer: str | None, check: Check, strict: bool) -> None:
    """Log the `culpable.handoff_violation` event, as soon as a contract is broken."""
    fields = {
        "run_id": run_id,
        "producer": producer,
        "consumer": check.consumer,
        "field": check.problems[0].path,
        "reason": check.reason,
        "strict": strict,
    }
    _emit(logging.WARNING, "culpable.handoff_violation", lambda: fields)


def log_stop(run_id: str | None, producer: str | None, check: Check) -> None:
    """Log the `culpable.stopped` event, as soon as a precondition or a check stops a step."""
    fields = {
        "run_id": run_id,
        "producer": producer,
        "consumer": check.consumer,
        "rule": check.name,
        "reason": check.reason,
    }
    _emit(logging.WARNING, "culpable.stopped", lambda: fields)


def log_fault(run_id: str | None, reason: str) -> None:
    """Log the `culpable.fault` event, for a loss or a mistake that a verdict alone would hide."""
    _emit(logging.WARNING, "culpable.fault", lambda: {"run_id": run_id, "reason": reason})


@dataclass(eq=False)
class _Loss:
    """One kind of loss, with the latest example of it."""

    what: str
    detail: str = ""
    run_id: str | None = None
    count: int = 0
    quiet_until: float = 0.0

    def report(self) -> None:
        _unreported.discard(self)
        self.quiet_until = time.monotonic() + _QUIET_SECONDS
        log_fault(self.run_id, f"{self.what} ({self.count:,} so far): {self.detail}")


_unreported: set[_Loss] = set()


class Losses:
    """Counts what is lost, and warns of each kind at once and then at most once a minute.

    The last count is logged by `report_losses`, at a flush and at exit.
    """

    def __init__(self) -> None:
        self._kinds: dict[str, _Loss] = {}
        self._lock = new_reentrant_lock()
        reset_in_child(self, Losses._leave_to_parent)

    def _leave_to_parent(self) -> None:
        _unreported.difference_update(self._kinds.values())
        self._kinds = {}

    def note(self, what: str, detail: str, run_id: str | None = None) -> None:
        """Count one loss.

        Args:
            what: Its kind, such as "a run was not stored". Each kind has its own count.
            detail: The cause of this one.
            run_id: The run that it befell.
        """
        with self._lock:
            loss = self._kinds.setdefault(what, _Loss(what))
            loss.count += 1
            loss.detail = detail
            loss.run_id = run_id
            if time.monotonic() < loss.quiet_until:
                _unreported.add(loss)
                return
        loss.report()


@atexit.register
def report_losses() -> None:
    """Log the count of each kind of loss that has grown since its last warning."""
    for loss in _unreported.copy():
        loss.report()


def _emit(level: int, event: str, find_fields: Callable[[], dict[str, Any]]) -> None:
    # Unconfigured structlog prints to standard output. If nobody imported it, nobody configured it.
    structlog = sys.modules.get("structlog")
    try:
        structured = structlog is not None and structlog.is_configured()
        if not structured and not _logger.isEnabledFor(level):
            return
        fields = find_fields()
        words = [event]
        for key, value in fields.items():
            if value is None:
                continue
            if isinstance(value, str):
                value = shortened(value, _LONGEST_VALUE)
                fields[key] = one_line(value)
            words.append(f"{key}={_word(value)}")
        if structured:
            _to_structlog(structlog, level, event, fields)
        else:
            _to_logging(level, " ".join(words), fields)
    except Exception:  # The application's broken log handler is no reason to break its run.
        return


def _to_structlog(structlog: Any, level: int, event: str, fields: dict[str, Any]) -> None:
    logger = structlog.get_logger("culpable").bind()
    bound = {**structlog.contextvars.get_contextvars(), **structlog.get_context(logger)}
    ours = {key: value for key, value in fields.items() if value is not None or key not in bound}
    if level == logging.WARNING:
        logger.warning(event, **ours)
    else:
        logger.info(event, **ours)


def _to_logging(level: int, message: str, fields: dict[str, Any]) -> None:
    # Not `extra=`, which raises if the application's record factory has set one of its keys.
    here = _to_logging.__code__
    record = _logger.makeRecord(
        _logger.name, level, here.co_filename, here.co_firstlineno, message, (), None, here.co_name
    )
    for key, value in fields.items():
        if value is not None or not hasattr(record, key):
            setattr(record, key, value)
    _logger.handle(record)


def _word(value: object) -> str:
    text = str(value)
    if text.isidentifier() or text.isalnum():
        return one_line(text)
    return '"' + one_line(text.replace("\\", "\\\\").replace('"', '\\"')) + '"'
