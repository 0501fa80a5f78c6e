import threading

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from culpable import Monitor, Signal, agent
from culpable.testing import ScriptedJudge


@pytest.fixture
def spans(monkeypatch):
    exporter, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(trace, "_TRACER_PROVIDER", provider)  # The setter works only once.
    return exporter.get_finished_spans


def request():
    return trace.get_tracer("shop").start_as_current_span("POST /ticket")


@agent(returns=int)
def count(items):
    return items


def test_the_verdict_is_on_the_applications_span_and_its_trace_id_on_the_run(spans):
    with request():
        result = Monitor(otel=True).run(count, "many")
    (span,) = spans()
    assert result.run.trace_id == f"{span.context.trace_id:032x}"
    assert span.attributes["culpable.status"] == "attributed"
    assert span.attributes["culpable.cause.agent"] == "count"
    assert span.attributes["culpable.cause.step"] == 0
    assert span.status.is_unset
    (event,) = span.events
    assert event.name == "gen_ai.evaluation.result"
    assert {k: v for k, v in event.attributes.items() if not k.startswith("code.")} == {
        "gen_ai.evaluation.name": "culpable",
        "gen_ai.evaluation.score.label": "attributed",
        "gen_ai.evaluation.score.value": 0.0,
        "gen_ai.evaluation.explanation": str(result.verdict.cause),
        "culpable.run_id": result.run.id,
        "culpable.fingerprint": result.verdict.fingerprint,
    }


def test_the_names_are_those_of_the_semantic_conventions(spans):
    from opentelemetry.semconv._incubating.attributes import gen_ai_attributes

    if not hasattr(gen_ai_attributes, "GEN_AI_EVALUATION_NAME"):
        pytest.skip("these conventions are older than evaluation events")
    with request():
        Monitor(otel=True).run(count, "many")
    used = {name for name in spans()[0].events[0].attributes if name.startswith("gen_ai.")}
    assert len(used) == 4
    assert used <= {each for each in vars(gen_ai_attributes).values() if isinstance(each, str)}


@pytest.mark.parametrize(("function", "score"), [(count, 1.0), (abs, None)])
def test_a_pass_scores_one_and_an_unchecked_run_has_no_score(spans, function, score):
    with request():
        Monitor(otel=True).run(function, 3)
    assert spans()[0].events[0].attributes.get("gen_ai.evaluation.score.value") == score


def test_a_verdict_that_comes_after_the_span_ended_is_a_child_span(spans, caplog):
    go = threading.Event()
    judge = ScriptedJudge(lambda question: go.wait(10) and "Rude.")
    monitor = Monitor(otel=True, judge=judge, background=True)
    with request():
        result = monitor.run(agent(name="reply", rubric="Polite.")(lambda: "Go away."))
    go.set()
    assert result.verdict.status == "pending"
    assert monitor.flush(10)
    outer, late = spans()
    assert (late.name, late.parent) == ("culpable.verdict", outer.context)
    assert late.attributes["culpable.cause.reason"] == "Rude."
    assert [event.name for event in late.events] == ["gen_ai.evaluation.result"]
    assert not [each for each in caplog.records if each.name.startswith("opentelemetry")]


def test_two_runs_under_one_span_do_not_mix_their_attributes(spans):
    monitor = Monitor(otel=True)
    with request():
        monitor.run(count, "many")
        monitor.run(count, 3)
    second, first = spans()
    assert first.attributes["culpable.status"] == "attributed"
    assert second.attributes["culpable.status"] == "passed"
    assert "culpable.cause.agent" not in second.attributes


def test_without_a_current_span_no_trace_is_started(spans):
    assert Monitor(otel=True).run(count, 3).run.trace_id is None
    assert spans() == ()


def test_nothing_is_written_unless_asked_for(spans):
    with request():
        Monitor().run(count, "many")
    assert (dict(spans()[0].attributes), spans()[0].events) == ({}, ())


def test_a_secret_does_not_reach_the_trace(spans):
    @agent
    def log_in(user, password):
        raise PermissionError(f"{user} may not use {password}\nand a second line")

    with request(), pytest.raises(PermissionError):
        Monitor(otel=True).run(log_in, "ann", "hunter2-hunter2")
    assert "ann may not use" in spans()[0].attributes["culpable.cause.reason"]
    assert "\n" not in spans()[0].attributes["culpable.cause.reason"]
    assert "hunter2" not in spans()[0].to_json()


@pytest.mark.filterwarnings("ignore:.*_logs module is deprecated")
def test_the_evaluation_is_also_a_log_record_on_the_trace(spans, monkeypatch):
    from opentelemetry.sdk._logs import LoggerProvider, export

    from culpable_adapters.otel import report

    exporter, provider = export.InMemoryLogRecordExporter(), LoggerProvider()
    provider.add_log_record_processor(export.SimpleLogRecordProcessor(exporter))
    monkeypatch.setattr(report.logs, "get_logger", provider.get_logger)  # A provider is set once.
    with request():
        Monitor(otel=True).run(count, "many")
    (span,), (record,) = spans(), [each.log_record for each in exporter.get_finished_logs()]
    assert (record.event_name, record.span_id) == ("gen_ai.evaluation.result", span.context.span_id)
    assert dict(record.attributes) == dict(span.events[0].attributes)


def test_a_causes_place_in_the_code_is_on_the_trace(spans):
    with request():
        verdict = Monitor(otel=True).run(count, "many").verdict
    attributes = spans()[0].attributes
    assert (
        f"{attributes['code.file.path']}:{attributes['code.line.number']}" == verdict.cause.source
    )
    assert attributes["culpable.fingerprint"] == verdict.fingerprint


@pytest.mark.parametrize("how", ["feedback", "diagnose"])
def test_a_later_verdict_goes_to_the_runs_own_trace(spans, tmp_path, how):
    with request() as original:
        run = Monitor(record=tmp_path, otel=True).run(count, 3).run
    later = Monitor(record=tmp_path, otel=True)
    with request():
        if how == "feedback":
            later.feedback(run.id, rating=False)
        else:
            later.diagnose(run, signals=[Signal(kind="rating", value=0)], record=True)
    _, verdict, second_request = spans()
    assert verdict.attributes["culpable.status"] == "unexplained"
    assert verdict.context.trace_id == original.context.trace_id
    assert verdict.parent.span_id == original.context.span_id
    assert "culpable.status" not in second_request.attributes


def test_feedback_on_a_run_with_no_trace_starts_none(spans, tmp_path):
    monitor = Monitor(record=tmp_path, otel=True)
    monitor.feedback(monitor.run(count, 3).run_id, rating=False)
    assert not spans()
