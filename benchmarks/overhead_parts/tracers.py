"""Each contender as a function that records one run, and one that waits for its exports."""

import functools
import json
from collections.abc import Callable
from typing import NamedTuple

import langfuse
import langsmith
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from culpable import Monitor, agent


class Tracer(NamedTuple):
    run: Callable
    flush: Callable = lambda: None


def work(payload):
    return "done"


def _pipeline(step):
    # The payloads are not the run's own argument, or every tracer would record them twice.
    def make(payloads):
        def pipeline():
            for payload in payloads:
                step(payload)

        return pipeline

    return make


def bare():
    make = _pipeline(work)
    return Tracer(lambda payloads: make(payloads)())


def culpable(**options):
    monitor, make = Monitor(outcome=lambda run: True, **options), _pipeline(agent(work))

    def run(payloads):
        result = monitor.run(make(payloads))
        if options.get("enabled", True):
            assert result.verdict.status == "passed" and len(result.run.steps) == len(payloads)
        return result

    return Tracer(run)


def smith_client(url):
    return langsmith.Client(api_url=url, api_key="unused")


def smith(url):
    client = smith_client(url)
    make = _pipeline(langsmith.traceable(work, client=client))
    root = langsmith.traceable(lambda: root.pipeline(), client=client)

    def run(payloads):
        root.pipeline = make(payloads)
        with langsmith.tracing_context(enabled=True):
            root()

    return Tracer(run, client.flush)


@functools.cache  # A second client with the same key would be the first one again.
def fuse():
    """Langfuse at its cheapest: it exports to memory, and so encodes and sends nothing."""
    exporter = InMemorySpanExporter()
    client = langfuse.Langfuse(
        public_key="unused",
        secret_key="unused",
        base_url="http://127.0.0.1",
        tracer_provider=TracerProvider(),
        span_exporter=exporter,
    )
    make = _pipeline(langfuse.observe(work))
    root = langfuse.observe(lambda: root.pipeline())

    def run(payloads):
        root.pipeline = make(payloads)
        root()

    def flush():
        client.flush()
        assert exporter.get_finished_spans(), "langfuse exported nothing"
        exporter.clear()

    return Tracer(run, flush)


def otel():
    exporter, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    tracer = provider.get_tracer("benchmark")

    def step(payload):
        with tracer.start_as_current_span("work") as span:
            span.set_attribute("input", json.dumps(payload, default=vars))
            span.set_attribute("output", json.dumps(work(payload)))

    def run(payloads):
        with tracer.start_as_current_span("pipeline"):
            _pipeline(step)(payloads)()

    def flush():
        assert exporter.get_finished_spans()
        exporter.clear()

    return Tracer(run, flush)
