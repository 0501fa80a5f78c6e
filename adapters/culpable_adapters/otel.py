"""Verdicts on the application's own OpenTelemetry trace: `Monitor(otel=True)`."""

try:
    from opentelemetry import trace
except ImportError as error:
    raise ImportError(
        "culpable_adapters.otel needs the 'otel' extra: install culpable[otel]"
    ) from error

from collections.abc import Mapping

from culpable import Verdict
from culpable._adapt.values import one_line, shortened

__all__: list[str] = []

_Attributes = dict[str, str | int | float | tuple[str, ...]]
_SCORES = {"passed": 1.0, "attributed": 0.0, "unexplained": 0.0}
_LONGEST = 1000


class CurrentTrace:
    """The span that is current as a run begins. Where there is none, no trace is started."""

    def __init__(self) -> None:
        self._span = trace.get_current_span()
        context = self._span.get_span_context()
        self.trace_id = trace.format_trace_id(context.trace_id) if context.is_valid else None

    def report(self, verdict: Verdict, /) -> None:
        if self.trace_id is None:
            return
        # The span's attributes have room for one verdict. It may also end while we write.
        span = self._span
        if span.is_recording() and "culpable.run_id" not in (getattr(span, "attributes", ()) or ()):
            _write(verdict, span)
            if span.is_recording():
                return
        within = trace.set_span_in_context(span)
        child = trace.get_tracer("culpable").start_span("culpable.verdict", within)
        _write(verdict, child)
        child.end()


def _write(verdict: Verdict, span: trace.Span) -> None:
    span.set_attributes(_attributes(verdict))
    span.add_event("gen_ai.evaluation.result", _evaluation(verdict))


def _attributes(verdict: Verdict) -> _Attributes:
    attributes: dict[str, object] = {
        "run_id": verdict.run.id,
        "run_name": verdict.run.name,
        "status": verdict.status,
        "secondary": tuple(each.place for each in verdict.secondary),
        "bystanders": tuple(each.place for each in verdict.bystanders),
        "gaps": len(verdict.gaps),
    }
    if cause := verdict.cause:
        names = ("kind", "agent", "consumer", "step", "category", "reason", "basis")
        attributes |= {f"cause.{name}": getattr(cause, name) for name in names}
    else:
        attributes["suspects"] = tuple(one_line(each.agent) for each in verdict.suspects[:3])
    return _prefixed("culpable", attributes)


def _evaluation(verdict: Verdict) -> _Attributes:
    explanation = verdict.cause or verdict.symptom or next(iter(verdict.gaps), None)
    evaluation = {
        "name": "culpable",
        "score.label": verdict.status,
        "score.value": _SCORES.get(verdict.status),  # What was not checked has no score.
        "explanation": explanation and str(explanation),
    }
    return _prefixed("gen_ai.evaluation", evaluation) | {"culpable.run_id": verdict.run.id}


def _prefixed(prefix: str, values: Mapping[str, object]) -> _Attributes:
    return {
        f"{prefix}.{name}": one_line(shortened(value, _LONGEST))
        if isinstance(value, str)
        else value
        for name, value in values.items()
        if isinstance(value, str | int | float | tuple) and value != ()
    }
