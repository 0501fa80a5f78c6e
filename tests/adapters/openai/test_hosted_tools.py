"""A hosted MCP server's tools run at the provider, where nothing of ours can stop them."""

import openai
import pytest
from langchain_openai import ChatOpenAI
from tests.adapters.openai.wire import SETTINGS, httpx

from culpable import Monitor, Repair, agent
from culpable_adapters.langchain import CallbackHandler
from culpable_adapters.openai import wrap

TEXT = {"type": "output_text", "text": "Done.", "annotations": []}
MESSAGE = {"type": "message", "id": "m", "role": "assistant", "content": [TEXT]}
RESPONSE = {"id": "r", "created_at": 1, "model": "small", "status": "completed"}


def with_the_client(http, tool):
    create = wrap(openai.OpenAI(http_client=http, **SETTINGS)).responses.create
    return lambda text: create(model="small", input=text, tools=[tool]).output_text


def with_langchain(http, tool):
    model = ChatOpenAI(model="small", http_client=http, use_responses_api=True, **SETTINGS)
    return lambda text: (
        model.bind_tools([tool]).invoke(text, {"callbacks": [CallbackHandler()]}).text
    )


@pytest.mark.parametrize("asker", [with_the_client, with_langchain])
@pytest.mark.parametrize("kind", ["mcp", "web_search"])
def test_a_replay_ends_before_a_request_that_could_act(asker, kind):
    sent = []

    def respond(request):
        sent.append(request)
        return httpx.Response(200, json=RESPONSE | {"output": [MESSAGE]})

    ask = asker(httpx.Client(transport=httpx.MockTransport(respond)), {"type": kind})
    plan = agent(name="plan")(lambda ticket: "Refund 90.")
    act = agent(name="act")(lambda order: ask(order))

    def pipeline(ticket):
        return act(plan(ticket))

    monitor = Monitor(outcome=lambda run: False, replayable=True)
    run = monitor.run(pipeline, "Refund me.").run
    verdict = monitor.diagnose(run, replay=pipeline, repairs=[Repair.output("plan", "Refund 9.")])
    is_stopped = any("hosted MCP" in gap.reason for gap in verdict.gaps)
    assert (is_stopped, len(sent) == 1) == (kind == "mcp", kind == "mcp")


def test_a_computer_call_that_presses_keys_is_recorded():
    action = {"type": "keypress", "keys": ["CTRL", "A"]}
    call = {"type": "computer_call", "id": "c", "call_id": "1", "action": action}
    reply = httpx.Response(200, json=RESPONSE | {"output": [call]})
    http = httpx.Client(transport=httpx.MockTransport(lambda request: reply))
    result = Monitor().run(with_the_client(http, {"type": "computer"}), "Select it all.")
    assert result.run.steps[0].output[0]["action"] == action
