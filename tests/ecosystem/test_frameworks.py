"""Real frameworks that have no adapter, through `VerdictProcessor`."""

import asyncio
import importlib

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider

from culpable import Monitor, agent, grounded
from culpable_adapters.otel import VerdictProcessor

MISSING = "it needs the packages of .ci/ecosystem"
PROVIDER = TracerProvider()  # ADK keeps the first that it meets.
ADK_CONTENT = {
    "OTEL_SEMCONV_STABILITY_OPT_IN": "gen_ai_latest_experimental",
    "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT": "SPAN_ONLY",
}
AGENTS = {"*": agent(checks=[grounded]), "look_up": agent(accepts=str, returns=int)}


@pytest.fixture(params=["pydantic_ai", "google.adk"])
def verdicts_on(request, monkeypatch):
    library = pytest.importorskip(request.param, reason=MISSING)
    shop = importlib.import_module(f"tests.ecosystem.{request.param.split('.')[-1]}_shop")
    monkeypatch.setattr(trace, "_TRACER_PROVIDER", PROVIDER)  # The setter works only once.

    async def play(*faults, content=True, agents=None):
        if request.param == "pydantic_ai":
            library.Agent.instrument_all(library.InstrumentationSettings(include_content=content))
        for name, value in ADK_CONTENT.items() if content else ():
            monkeypatch.setenv(name, value)
        verdicts = []
        processor = VerdictProcessor(Monitor(on_verdict=verdicts.append), agents)
        PROVIDER.add_span_processor(processor)
        await asyncio.gather(*map(shop.ask, faults), return_exceptions=True)
        processor.shutdown()
        return verdicts

    return play


@pytest.mark.parametrize(
    ("fault", "agents", "culprit", "words"),
    [
        ("crash", None, "look_up", "no order A-1"),
        ("cut off", None, "orders", "cut off"),
        ("invented", AGENTS, "orders", "95"),
    ],
)
async def test_a_planted_fault_is_found_and_its_twin_beside_it_is_left_alone(
    verdicts_on, fault, agents, culprit, words
):
    verdicts = await verdicts_on(fault, None, agents=agents)
    faulty, healthy = sorted(verdicts, key=lambda verdict: verdict.cause is None)
    assert (faulty.cause.agent, faulty.secondary) == (culprit, ())
    assert words in faulty.cause.reason
    assert healthy.status == ("passed" if agents else "unchecked")
    assert (healthy.cause, healthy.warnings, healthy.gaps) == (None, (), ())
    assert "59 dollars" in healthy.run.output


async def test_a_tools_error_that_the_model_mends_is_no_cause(verdicts_on):
    (verdict,) = await verdicts_on("retried")
    assert (verdict.cause, [each.agent for each in verdict.bystanders]) == (None, ["look_up"])


async def test_without_content_a_crash_is_still_found_and_nothing_passes(verdicts_on):
    verdicts = await verdicts_on("crash", "invented", content=False, agents=AGENTS)
    crashed, unknown = sorted(verdicts, key=lambda verdict: verdict.cause is None)
    assert (crashed.cause.agent, unknown.status) == ("look_up", "unchecked")
    assert "carry no content" in unknown.gaps[0].reason
