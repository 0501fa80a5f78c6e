"""Verdicts on the application's own OpenTelemetry trace: `Monitor(otel=True)`."""

import importlib
import time
from collections.abc import Mapping
from importlib.util import find_spec

from opentelemetry import trace

from culpable import Run, Verdict
from culpable._adapt import one_line, shortened
from culpable._adapt.specs import file_and_line

SCOPE = "culpable"
_EVENT = "gen_ai.evaluation.result"

_Attributes = dict[str, str | int | float | tuple[str, ...]]
_SCORES = {"passed": 1.0, "attributed": 0.0, "unexplained": 0.0}
_LONGEST = 1000
# It lost its underscore in 1.46, where the old name warns. Google ADK pins an older release.
logs = importlib.import_module(
    "opentelemetry.logs" if find_spec("opentelemetry.logs") else "opentelemetry._logs"
)


class CurrentTrace:
    """The span that is current as a run begins. Where there is none, no trace is started."""

    def __init__(self, span: trace.Span | None = None) -> None:
        self._span = span or trace.get_current_span()
        context = self._span.get_span_context()
        self.trace_id = None
        self.span_id = None
        """Set only if the trace is sampled, since no later verdict is to go where it is not."""
        if context.is_valid:
            self.trace_id = trace.format_trace_id(context.trace_id)
            if context.trace_flags.sampled:
                self.span_id = trace.format_span_id(context.span_id)

    @classmethod
    def of_run(cls, run: Run, /) -> "CurrentTrace | None":
        """Return the trace that a finished run was part of, in this process or another."""
        try:
            trace_id, span_id = int(run.trace_id or "", 16), int(run.span_id or "", 16)
        except ValueError:
            return None
        sampled = trace.TraceFlags(trace.TraceFlags.SAMPLED)
        context = trace.SpanContext(trace_id, span_id, is_remote=True, trace_flags=sampled)
        return cls(trace.NonRecordingSpan(context))

    def report(self, verdict: Verdict, /) -> None:
        if self.trace_id is None:
            return
        self._put_on_a_span(verdict)
        _log(verdict, self._span)

    def _put_on_a_span(self, verdict: Verdict) -> None:
        # The span's attributes have room for one verdict. It may also end while we write.
        span = self._span
        if span.is_recording() and "culpable.run_id" not in (getattr(span, "attributes", ()) or ()):
            _write(verdict, span)
            if span.is_recording():
                return
        within = trace.set_span_in_context(span)
        child = trace.get_tracer(SCOPE).start_span("culpable.verdict", within)
        _write(verdict, child)
        child.end()


def _write(verdict: Verdict, span: trace.Span) -> None:
    evaluation = _evaluation(verdict)
    # Langfuse exports a span of ours only if it has a `gen_ai.*` attribute.
    span.set_attributes({**_attributes(verdict), **evaluation})
    # The application's span may say where its own code is.
    if not any(key.startswith("code.") for key in getattr(span, "attributes", None) or ()):
        span.set_attributes(_place_in_code(verdict))
    span.add_event(_EVENT, evaluation | _place_in_code(verdict))


def _log(verdict: Verdict, span: trace.Span) -> None:
    """The conventions define the event as a log record."""
    record = logs.LogRecord(
        timestamp=time.time_ns(),
        context=trace.set_span_in_context(span),
        severity_number=logs.SeverityNumber.INFO,
        attributes=_evaluation(verdict) | _place_in_code(verdict),
        event_name=_EVENT,
    )
    logs.get_logger(SCOPE).emit(record)


def _attributes(verdict: Verdict) -> _Attributes:
    attributes: dict[str, object] = {
        "run_id": verdict.run.id,
        "run_name": verdict.run.name,
        "status": verdict.status,
        "secondary": tuple(cause.place for cause in verdict.secondary),
        "bystanders": tuple(bystander.place for bystander in verdict.bystanders),
        "gaps": len(verdict.gaps),
    }
    if verdict.cause:
        names = ("kind", "agent", "consumer", "step", "category", "reason", "basis", "source")
        attributes |= {f"cause.{name}": getattr(verdict.cause, name) for name in names}
    else:
        attributes["suspects"] = tuple(one_line(suspect.agent) for suspect in verdict.suspects[:3])
    return _prefixed("culpable", attributes)


def _evaluation(verdict: Verdict) -> _Attributes:
    explanation = verdict.cause or verdict.symptom or next(iter(verdict.gaps), None)
    evaluation = {
        "name": "culpable",
        "score.label": verdict.status,
        "score.value": _SCORES.get(verdict.status),  # What was not checked has no score.
        "explanation": explanation and str(explanation),
    }
    ours = {"run_id": verdict.run.id, "fingerprint": verdict.fingerprint}
    return _prefixed("gen_ai.evaluation", evaluation) | _prefixed("culpable", ours)


def _place_in_code(verdict: Verdict) -> _Attributes:
    if verdict.cause is None or verdict.cause.source is None:
        return {}
    file, line = file_and_line(verdict.cause.source)
    return _prefixed("code", {"file.path": file, "line.number": line})


def _prefixed(prefix: str, values: Mapping[str, object]) -> _Attributes:
    """Return the values that are set, as attributes under a prefix."""
    attributes: _Attributes = {}
    for name, value in values.items():
        if isinstance(value, str):
            attributes[f"{prefix}.{name}"] = one_line(shortened(value, _LONGEST))
        elif isinstance(value, int | float | tuple) and value != ():
            attributes[f"{prefix}.{name}"] = value
    return attributes
