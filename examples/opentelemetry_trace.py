"""A verdict on the application's own OpenTelemetry span.

    python examples/opentelemetry_trace.py

Spans go to memory here. With your own exporter, `Monitor(otel=True)` is the only change.
"""

from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from pydantic import BaseModel

from culpable import Monitor, agent


class Request(BaseModel):
    order: str


@agent
def triage(ticket: str) -> dict[str, str]:
    return {"order_id": "A-17"}


@agent(accepts=Request)
def billing(request: dict[str, str]) -> str:
    return f"Refunded {request.get('order')}."


def support(ticket: str) -> str:
    return billing(triage(ticket))


def main() -> None:
    exporter, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))

    with provider.get_tracer("shop").start_as_current_span("POST /tickets"):
        result = Monitor(otel=True).run(support, "Order A-17 never came.")

    (span,) = exporter.get_finished_spans()
    print(f"{span.name}, in trace {result.run.trace_id}")
    for part in (span, *span.events):
        for name, value in (part.attributes or {}).items():
            print(f"  {name} = {value}")


if __name__ == "__main__":
    main()
