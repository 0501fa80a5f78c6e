import asyncio
import contextlib
import gc
import json
import os
import random
import re
import subprocess
import sys
import threading
import weakref
from http import HTTPStatus

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import SpanLimits, TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

import culpable
from culpable import Monitor, agent
from culpable.testing import ScriptedJudge
from culpable_adapters.otel import VerdictProcessor, held

RUDE = {"desk": agent(checks=[lambda step: "Go away" not in step.output])}


def messages(role, text):
    return json.dumps([{"role": role, "parts": [{"type": "text", "content": text}]}])


class App:
    """An application that emits GenAI spans."""

    def __init__(self, agents=None, limits=None, **options):
        self.verdicts, self.exporter = [], InMemorySpanExporter()
        self.monitor = Monitor(**{"on_verdict": self.verdicts.append} | options)
        self.processor = VerdictProcessor(self.monitor, agents)
        self.provider = TracerProvider(span_limits=limits, shutdown_on_exit=False)
        self.provider.add_span_processor(self.processor)
        self.provider.add_span_processor(SimpleSpanProcessor(self.exporter))
        self.tracer = self.provider.get_tracer("shop")

    def span(self, name, **attributes):
        attributes = {f"gen_ai.{key.replace('__', '.')}": v for key, v in attributes.items()}
        if name.startswith(("invoke_agent", "execute_tool", "chat")):
            attributes["gen_ai.operation.name"] = name.split()[0]
        return self.tracer.start_as_current_span(name, attributes=attributes)

    def chat(self, reply="Hello."):
        sent, received = messages("user", "Where is my order?"), messages("assistant", reply)
        with self.span("chat small", input__messages=sent, output__messages=received):
            return reply

    def answer(self, reply="Hello.", status="shipped"):
        with self.span("invoke_agent desk"):
            call = {"tool__call__arguments": "{}"}
            call["tool__call__result"] = json.dumps({"status": status})
            with self.span("execute_tool find", **call):
                pass
            return self.chat(reply)

    def statuses(self):
        assert self.provider.force_flush()
        return [verdict.status for verdict in self.verdicts]


@pytest.mark.parametrize(
    ("given", "read"),
    [
        ("half \ud83d a pair", "half \\ud83d a pair"),
        ("grüß 😀", "grüß 😀"),
        (("a", "b"), ["a", "b"]),
        (HTTPStatus.OK, 200),
    ],
    ids=["surrogate", "unicode", "tuple", "enum"],
)
def test_an_attribute_is_read_as_json_that_can_be_stored(tmp_path, given, read):
    app = App(record=tmp_path)
    with app.span("execute_tool find", tool__call__result=given):
        pass
    app.statuses()
    (stored,) = culpable.read(tmp_path)
    assert stored.steps[0].output == app.verdicts[0].run.steps[0].output == read


def test_each_model_call_keeps_its_own_prompt_as_a_history_grows_or_is_rewritten():
    def said(role, content):
        return {"role": role, "content": content}

    asked, looking = said("user", "Where is A1?"), said("assistant", "Looking.")
    call = {"type": "function_call", "call_id": "1", "name": "find", "arguments": "{}"}
    calling = looking | {"tool_calls": [{"id": "1", "name": "find", "arguments": {}}]}
    rewritten = [said("user", "Where is B2?"), said("user", "Well?")]
    app = App()
    with app.span("invoke_agent desk") as desk:
        sends = ([asked], [asked, looking], [asked, looking, call], [asked], rewritten)
        for second, sent in enumerate(sends, start=int(desk.start_time / 1e9) + 1):
            attributes = {"openinference.span.kind": "LLM", "input.value": json.dumps(sent)}
            app.tracer.start_span("small", attributes=attributes, start_time=second * 10**9).end()
    app.statuses()
    prompts = [step.input for step in app.verdicts[0].run.steps if step.kind == "model"]
    assert prompts == [[asked], [asked, looking], [asked, calling], [asked], rewritten]


def test_each_trace_is_logged_and_stored_and_found_by_its_trace_id(tmp_path, events):
    app = App(RUDE, record=tmp_path)
    with app.span("POST /ask") as request:
        app.answer("Go away.")
        assert app.statuses() == []
    app.answer()
    with app.span("GET /health"):
        pass
    assert app.statuses() == ["attributed", "passed"]
    assert [each.cause_agent for each in events("verdict")[:1]] == ["desk"]
    found = app.monitor.find(f"{request.get_span_context().trace_id:032x}")
    assert (found.run_id, found.cause) == (app.verdicts[0].run_id, app.verdicts[0].cause)


def test_the_monitors_specs_outcome_and_redaction_apply(tmp_path):
    options = {"redact": re.compile(r"ann@\S+"), "record": tmp_path}
    app = App(outcome=lambda run: "Sorry" not in run.output, **options)
    app.answer("Sorry, ann@example.com")
    assert app.statuses() == ["unexplained"]
    assert "ann@" not in next(tmp_path.glob("*.jsonl")).read_text()

    app = App()
    app.provider.add_span_processor(
        VerdictProcessor(Monitor(agents=RUDE, on_verdict=app.verdicts.append))
    )
    app.answer("Go away.")
    assert sorted(app.statuses()) == ["attributed", "unchecked"]


def test_a_trace_takes_feedback_while_its_judge_is_still_reading(tmp_path):
    asked, go = threading.Event(), threading.Event()
    judge = ScriptedJudge(lambda question: asked.set() or (go.wait(20) and None))
    app = App({"desk": agent(rubric="Polite.")}, judge=judge, record=tmp_path)
    with app.span("POST /ask") as request:
        app.answer()
    assert asked.wait(20)
    trace_id = trace.format_trace_id(request.get_span_context().trace_id)
    Monitor(record=tmp_path).feedback(trace_id, rating=False)
    go.set()
    assert app.statuses() == [app.monitor.find(trace_id).status] == ["unexplained"]


def test_a_baseline_applies():
    good = App()
    for _ in range(60):
        good.answer()
    app = App(baseline=list(culpable.read(good.exporter.get_finished_spans())))
    app.answer(status=None)
    app.answer()
    app.statuses()
    assert [[each.agent for each in v.warnings] for v in app.verdicts] == [["find"], []]


def test_the_request_waits_for_no_check_and_one_slow_judge_holds_up_no_other_trace():
    go, threads = threading.Event(), []
    judge = ScriptedJudge(lambda asked: "Go away" not in str(asked) or (go.wait(20) and "Rude."))
    check = lambda step: not threads.append(threading.current_thread())  # noqa: E731
    arrived = threading.Semaphore(0)
    agents = {"desk": agent(rubric="Polite.", checks=[check])}
    app = App(agents, judge=judge, on_verdict=lambda v: [app.verdicts.append(v), arrived.release()])
    app.answer("Go away.")
    app.answer()
    assert arrived.acquire(timeout=20)
    assert not app.processor.force_flush(10)
    go.set()
    assert app.monitor.flush(20)
    assert [verdict.cause and verdict.cause.reason for verdict in app.verdicts] == [None, "Rude."]
    assert threading.current_thread() not in threads


@pytest.mark.parametrize("where", ["judge", "async judge", "check", "on_verdict"])
@pytest.mark.parametrize("of", ["a trace", "a watched run"])
def test_model_calls_that_serve_a_verdict_get_none(where, of):
    class AsyncJudge:
        async def grade(self, question):
            app.chat()

    def call(*_):
        app.chat()

    spec = agent(rubric="Polite.") if "judge" in where else agent(checks=[lambda _: not call()])
    options = {
        "judge": {"judge": ScriptedJudge(call)},
        "async judge": {"judge": AsyncJudge()},
        "on_verdict": {"on_verdict": lambda verdict: [call(), app.verdicts.append(verdict)]},
    }.get(where, {})
    app = App({"desk": spec}, **options)
    app.answer() if of == "a trace" else app.monitor.run(spec(lambda: "Hello."))
    assert len(app.statuses()) == len(app.statuses()) == 1
    assert len(app.exporter.get_finished_spans()) > (3 if of == "a trace" else 0)


@pytest.mark.parametrize("around", ["POST /ask", "invoke_agent desk"])
@pytest.mark.parametrize("has_spans", [True, False])
def test_a_watched_run_is_reported_once(around, has_spans):
    app = App(otel=True)
    with app.span(around):
        result = app.monitor.run(agent(name="reply")(app.answer if has_spans else lambda: "Hi."))
    app.statuses()
    assert [verdict.run_id for verdict in app.verdicts] == [result.run_id]
    app.answer()
    assert len(app.statuses()) == 2


@pytest.mark.parametrize("way", ["invoke", "astream"])
def test_a_watched_graph_is_reported_once_when_callbacks_trace_it(way):
    from langchain_core.callbacks import BaseCallbackHandler
    from langgraph.graph import START, StateGraph

    from culpable_adapters.langgraph import watch

    app, spans = App(), {}

    class Tracer(BaseCallbackHandler):
        run_inline = True

        def on_chain_start(self, _, inputs, *, run_id, parent_run_id=None, name=None, **event):
            within = trace.set_span_in_context(spans.get(parent_run_id))
            attributes = {"openinference.span.kind": "AGENT", "input.value": str(inputs)}
            spans[run_id] = app.tracer.start_span(name, within, attributes=attributes)

        def on_chain_end(self, _, *, run_id, **event):
            spans[run_id].end()

    async def read(stream):
        while await asyncio.ensure_future(anext(stream, None)):  # As LangGraph's server does.
            pass

    builder = StateGraph(dict).add_node("reply", lambda state: {"reply": app.chat()})
    graph = watch(builder.add_edge(START, "reply").compile(), app.monitor)
    got = getattr(graph, way)({"ticket": "hi"}, {"callbacks": [Tracer()]})
    if way == "astream":
        asyncio.run(read(got))
    assert len(app.statuses()) == 1
    assert len(spans) == 2


def test_an_agent_whose_tool_is_a_watched_run_has_its_own_verdict():
    app = App(RUDE)
    with app.span("invoke_agent desk"):
        with app.span("execute_tool ask"):
            Monitor().run(app.answer, "Go away.")
        app.chat()
    assert app.statuses() == ["passed"]
    assert [step.agent for step in app.verdicts[0].run.steps] == ["desk", "ask", "chat small"]


def test_the_verdict_goes_back_on_the_trace(monkeypatch):
    app = App(RUDE, otel=True)
    monkeypatch.setattr(trace, "_TRACER_PROVIDER", app.provider)
    app.answer("Go away.")
    assert app.statuses() == app.statuses() == ["attributed"]
    # The verdict's thread may export its span before this one has exported the root.
    spans = {span.name: span for span in app.exporter.get_finished_spans()}
    root, verdict = spans["invoke_agent desk"], spans["culpable.verdict"]
    assert (verdict.parent, verdict.attributes["culpable.cause.agent"]) == (root.context, "desk")


def test_requests_that_share_a_remote_trace_are_separate_runs():
    app, flags = App(RUDE), trace.TraceFlags(1)
    caller = trace.NonRecordingSpan(trace.SpanContext(7, 8, is_remote=True, trace_flags=flags))
    with trace.use_span(caller):
        app.answer("Go away.")
        app.answer()
    assert app.statuses() == ["attributed", "passed"]
    assert len({verdict.run_id for verdict in app.verdicts}) == 2


def test_work_that_outlives_its_request_is_waited_for():
    app = App(RUDE)
    with app.span("POST /ask") as request:
        streaming = app.tracer.start_span("stream")
    with trace.use_span(streaming, end_on_exit=True):
        app.answer("Go away.")
        assert app.statuses() == []
    with trace.use_span(request):
        app.answer()
    assert app.statuses() == ["attributed", "passed"]


@pytest.mark.parametrize("by", ["time", "shutdown"])
def test_a_span_that_never_ends_is_a_gap(by, monkeypatch):
    app = App(RUDE)
    with app.span("POST /ask"):
        app.answer()
        app.tracer.start_span("leaked")
    if by == "time":
        monkeypatch.setattr(held, "_GRACE_SECONDS", -1)
        app.tracer.start_span("GET /health").end()
    else:
        app.processor.shutdown()
    assert app.statuses() == ["unchecked"]
    assert "never ended" in app.verdicts[0].gaps[0].reason


def under_way(app, traces, say):
    """Has so many traces open at once, each with ten calls, and then ends them."""
    named = {"gen_ai.operation.name": "invoke_agent"}
    roots = [app.tracer.start_span("invoke_agent desk", attributes=named) for _ in range(traces)]
    for turn in range(10):
        for number, root in enumerate(roots):
            with trace.use_span(root):
                app.chat(say(number, turn))
    for root in roots:
        root.end()


def test_traces_that_outgrow_the_room_are_compressed_and_keep_their_verdicts(monkeypatch, events):
    monkeypatch.setattr(held, "MOST_BYTES", 400_000)
    app = App(RUDE)
    page = " ".join(f"paragraph{number:022}" for number in range(200))
    under_way(app, 20, lambda number, turn: f"{turn} {page} " + ["Hello.", "Go away."][number % 2])
    assert app.statuses() == ["passed", "attributed"] * 10
    assert events("fault") == []


@pytest.mark.parametrize("hidden", [None, "ssn"])
def test_content_is_shed_before_a_run_is_and_accuses_nobody(hidden, monkeypatch, events):
    monkeypatch.setattr(held, "MOST_BYTES", 200_000)
    agents = {"desk": agent(returns=str, checks=[lambda step: step.output.isalnum()])}
    app = App(agents, outcome=lambda run: run.output.isalnum(), redact=hidden)
    under_way(app, 20, lambda number, turn: random.Random(turn).randbytes(2000).hex())
    statuses = app.statuses()
    shed = [verdict for verdict in app.verdicts if verdict.status == "unchecked"]
    assert (len(statuses), set(statuses)) == (20, {"passed", "unchecked"})
    assert all("no memory left" in each.gaps[0].reason and not each.warnings for each in shed)
    assert {len(verdict.run.steps) for verdict in app.verdicts} == {11}
    assert (
        f"lost its content, for lack of memory ({len(shed)} so far)" in events("fault")[-1].reason
    )


@pytest.mark.parametrize("is_handled", [False, True])
def test_a_trace_without_its_content_still_shows_where_it_failed(is_handled, monkeypatch):
    monkeypatch.setattr(held, "MOST_BYTES", 1)
    app = App()
    with (
        contextlib.suppress(KeyError),
        app.span("invoke_agent desk"),
        app.span("execute_tool find", tool__call__result="found") as span,
    ):
        if not is_handled:
            raise KeyError("order")
        span.record_exception(KeyError("order"))
    assert app.statuses() == ["unchecked" if is_handled else "attributed"]
    assert app.verdicts[0].run.steps[1].error == (None if is_handled else "KeyError: 'order'")


@pytest.mark.parametrize("has_begun", [True, False])
def test_traces_that_never_end_are_let_go_and_counted(has_begun, monkeypatch, events):
    monkeypatch.setattr(held, "MOST_SPANS", 20)
    app, roots = App(RUDE), []
    for _ in range(100):
        roots.append(app.tracer.start_span("session"))
        if has_begun:
            with trace.use_span(roots[-1]):
                app.chat()
    alive = [weakref.ref(span) for span in app.exporter.get_finished_spans()]
    app.exporter.clear()
    gc.collect()
    assert sum(find() is not None for find in alive) <= 20
    for root in reversed(roots):
        with trace.use_span(root, end_on_exit=True):
            app.chat()
        app.provider.force_flush()
    lost = 100 - len(app.statuses())
    assert 80 <= lost < 100
    assert f"outgrew the room for open traces ({lost} so far)" in events("fault")[-1].reason


def test_spans_without_content_are_a_gap_and_look_like_no_loop():
    app = App(RUDE)
    with app.span("invoke_agent desk"):
        for name in ("chat small", "execute_tool find") * 12 + ("chat small",):
            with app.span(name):
                pass
    assert app.statuses() == ["unchecked"]
    assert "carry no content" in app.verdicts[0].gaps[0].reason
    assert app.verdicts[0].warnings == ()


def test_attributes_that_the_tracer_dropped_are_a_gap():
    app = App(limits=SpanLimits(max_span_attributes=2))
    app.answer()
    app.statuses()
    assert "OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT" in app.verdicts[0].gaps[0].reason


def test_a_monitor_that_is_off_reports_nothing():
    app = App(enabled=False)
    app.answer()
    assert app.statuses() == []


def test_a_mistake_in_the_arguments_raises_at_once():
    with pytest.raises(TypeError, match="takes a Monitor"):
        VerdictProcessor(RUDE)
    with pytest.raises(TypeError, match="neither agent"):
        VerdictProcessor(agents={"desk": print})


def test_a_script_gets_its_verdict_before_it_exits_also_in_a_forked_child():
    script = """if True:
        import os, time
        from opentelemetry.sdk.trace import TracerProvider
        from culpable import Monitor, agent
        from culpable.testing import ScriptedJudge
        from culpable_adapters.otel import VerdictProcessor

        judge = ScriptedJudge(lambda question: time.sleep(0.2) or "Rude.")
        monitor = Monitor(judge=judge, on_verdict=lambda verdict: print(verdict.cause.reason))
        provider = TracerProvider()
        provider.add_span_processor(VerdictProcessor(monitor, {"desk": agent(rubric="Polite.")}))
        if hasattr(os, "fork") and os.fork():
            os.wait()
        attributes = {"openinference.span.kind": "AGENT", "output.value": "Go away."}
        provider.get_tracer("shop").start_span("desk", attributes=attributes).end()
    """
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout.split() == ["Rude."] * (1 + hasattr(os, "fork")), done.stderr


def test_read_takes_finished_spans():
    app = App()
    with app.span("invoke_agent other", odd=b"\xff", ratio=float("nan")):
        app.chat()
    app.answer("Go away.")
    spans = app.exporter.get_finished_spans()
    for given in ([spans], spans, [iter(spans)]):
        assert [run.output for run in culpable.read(*given)] == ["Hello.", "Go away."]
    with pytest.raises(ValueError, match="'open' has not ended"):
        culpable.read(app.tracer.start_span("open"))
    with pytest.raises(TypeError, match="each as an argument of its own"):
        culpable.read(["trace.json"])
    with pytest.raises(ValueError, match="the spans: no runs"):
        list(culpable.read([]))


def test_the_self_test_of_langgraph_gets_no_verdict(monkeypatch):
    from culpable_adapters.langgraph import self_test

    async def traced_probe():
        app.answer()

    app = App()
    monkeypatch.setattr(self_test, "_PROBES", [traced_probe])
    assert self_test.first_difference() is None
    assert (app.statuses(), len(app.exporter.get_finished_spans())) == ([], 3)
