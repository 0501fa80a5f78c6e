"""Records `exports/` from the graphs in `stories.py`, with each vendor's own library.

    pip install arize-phoenix langchain langfuse langsmith openinference-instrumentation-langchain
    python -m tests.io.formats.record_exports

Nothing leaves the machine: spans go to memory, and LangSmith's client posts to a loopback server.
"""

import asyncio
import base64
import contextlib
import json
import re
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

from google.protobuf.json_format import MessageToDict
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from tests.io.formats.stories import STORIES

EXPORTS = Path(__file__).parent / "exports"
RESOURCE = Resource({"service.name": "support"})


def tell_stories(*callbacks):
    for name, (build, state) in STORIES.items():
        config = {"callbacks": list(callbacks), "configurable": {"thread_id": f"thread-{name}"}}
        with contextlib.suppress(LookupError):
            build().invoke(state, config)


def save(name, text):
    text = re.sub(r'(File \\+")[^"\\]*/', r"\1", text)  # Tracebacks name this machine's folders.
    (EXPORTS / name).write_text(text, encoding="utf-8")


def as_lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def as_otlp(spans):
    """One request a trace, with ids in hex as OTLP JSON has them."""
    for trace in dict.fromkeys(span.context.trace_id for span in spans):
        request = MessageToDict(encode_spans([s for s in spans if s.context.trace_id == trace]))
        for resource in request["resourceSpans"]:
            for span in (span for scope in resource["scopeSpans"] for span in scope["spans"]):
                for key in span.keys() & {"traceId", "spanId", "parentSpanId"}:
                    span[key] = base64.b64decode(span[key]).hex()
        yield request


def openinference():
    from openinference.instrumentation.langchain import LangChainInstrumentor

    exporter, provider = InMemorySpanExporter(), TracerProvider(resource=RESOURCE)
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    LangChainInstrumentor().instrument(tracer_provider=provider)
    tell_stories()
    LangChainInstrumentor().uninstrument()
    save("openinference.jsonl", as_lines(as_otlp(exporter.get_finished_spans())))
    return exporter.get_finished_spans()


async def phoenix(spans):
    """Phoenix's own ingestion, database and query, as behind `get_spans_dataframe`."""
    from phoenix.db.engines import create_engine
    from phoenix.db.insertion.span import insert_span
    from phoenix.trace.dsl import SpanQuery
    from phoenix.trace.otel import decode_otlp_span
    from sqlalchemy.ext.asyncio import AsyncSession

    with tempfile.TemporaryDirectory() as folder:
        engine = create_engine(f"sqlite:///{folder}/phoenix.db", log_migrations=False)
        async with AsyncSession(engine) as session:
            for scope in encode_spans(spans).resource_spans[0].scope_spans:
                for span in scope.spans:
                    await insert_span(session, decode_otlp_span(span), "support")
            frame = await session.run_sync(SpanQuery(), project_name="support")
        await engine.dispose()
    save("phoenix.jsonl", frame.to_json(orient="records", lines=True, date_format="iso"))


@contextlib.contextmanager
def loopback(received):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            received.append({"operation": self.command.lower(), **body})
            self.send_response(202)
            self.send_header("Content-Length", "0")
            self.end_headers()

        do_PATCH = do_POST

        def log_message(self, *args):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def langsmith():
    from langchain_core.tracers import LangChainTracer
    from langsmith import Client

    received = []
    with loopback(received) as url:
        client = Client(
            url, api_key="none", info={}, auto_batch_tracing=False, omit_traced_runtime_info=True
        )
        tracer = LangChainTracer(client=client, project_name="support")
        tell_stories(tracer)
        tracer.wait_for_futures()
    for run in received:
        (run.get("extra") or {}).pop("runtime", None)
    save("langsmith.jsonl", as_lines(received))


def langfuse():
    from langfuse import Langfuse
    from langfuse.langchain import CallbackHandler

    exporter = InMemorySpanExporter()
    with loopback([]) as url:
        client = Langfuse(
            public_key="pk",
            secret_key="sk",
            base_url=url,
            span_exporter=exporter,
            tracer_provider=TracerProvider(resource=RESOURCE),
        )
        tell_stories(CallbackHandler(public_key="pk"))
        client.flush()
    save("langfuse.jsonl", as_lines(as_otlp(exporter.get_finished_spans())))


if __name__ == "__main__":
    EXPORTS.mkdir(exist_ok=True)
    asyncio.run(phoenix(openinference()))
    langsmith()
    langfuse()
