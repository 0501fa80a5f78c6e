"""The real Langfuse SDK, exporting to a server on loopback."""

import gzip
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider

from culpable import Monitor, agent
from culpable.testing import ScriptedJudge
from culpable_adapters.otel import VerdictProcessor

langfuse = pytest.importorskip("langfuse", reason="it needs the packages of .ci/ecosystem")


@pytest.fixture
def service(monkeypatch):
    """The tracer provider, the project's key, and a function that gives what has arrived."""
    from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

    spans = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            body = gzip.decompress(body) if self.headers["Content-Encoding"] == "gzip" else body
            for resource in ExportTraceServiceRequest.FromString(body).resource_spans:
                spans.extend(span for scope in resource.scope_spans for span in scope.spans)
            self.send_response(200)
            self.send_header("Content-Length", "0")
            self.end_headers()

    def arrived():
        client.flush()
        return {s.name: {a.key: a.value.string_value for a in s.attributes} for s in spans}

    monkeypatch.setattr(trace, "_TRACER_PROVIDER", provider := TracerProvider())
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url, key = f"http://127.0.0.1:{server.server_port}", uuid.uuid4().hex
        client = langfuse.Langfuse(
            public_key=key, secret_key="unused", base_url=url, tracer_provider=provider
        )
        yield provider, key, arrived
        client.shutdown()
        server.shutdown()


def test_the_verdict_arrives_on_the_applications_own_span(service):
    provider, _, arrived = service
    with provider.get_tracer("shop").start_as_current_span("POST /tickets"):
        Monitor(otel=True).run(agent(name="count", returns=int)(lambda text: "several"), "lamps")
    assert arrived()["POST /tickets"]["culpable.cause.agent"] == "count"


def test_a_verdict_that_comes_late_arrives_on_a_span_of_its_own(service):
    provider, _, arrived = service
    go = threading.Event()
    judge = ScriptedJudge(lambda question: go.wait(10) and "Rude.")
    monitor = Monitor(otel=True, judge=judge, background=True)
    with provider.get_tracer("shop").start_as_current_span("POST /tickets"):
        monitor.run(agent(name="reply", rubric="Polite.")(lambda: "Go away."))
    go.set()
    assert monitor.flush(10)
    assert arrived()["culpable.verdict"]["culpable.cause.reason"] == "Rude."


@pytest.mark.parametrize(("amount", "status"), [(900, "attributed"), (9, "passed")])
def test_functions_that_langfuse_observes_get_a_verdict_there(service, amount, status):
    provider, key, arrived = service
    agents = {
        "zip_code": agent(returns=str),
        "refund": agent(accepts={"properties": {"amount": {"maximum": 100}}}, returns=int),
    }
    provider.add_span_processor(processor := VerdictProcessor(Monitor(otel=True), agents))
    zip_code = langfuse.observe(name="zip_code")(lambda: "10115")
    refund = langfuse.observe(name="refund")(lambda amount: amount)
    support = langfuse.observe(name="support")(lambda: [zip_code(), refund(amount=amount)])
    support(langfuse_public_key=key)
    assert processor.force_flush()
    assert arrived()["culpable.verdict"]["culpable.status"] == status
