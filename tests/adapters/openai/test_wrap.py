import asyncio
import gc
import json
import os

import openai
import pytest
from pydantic import BaseModel
from tests.adapters.openai.wire import Wire

from culpable import Monitor, agent, verdict_of
from culpable_adapters.openai import wrap

TEXT = '{"days": 30, "note": "from the current policy"}'
ASK = [{"role": "user", "content": "How long?"}]
CHAT = {"model": "small", "messages": ASK}
USAGE = {"stream_options": {"include_usage": True}}
RESPONSES = {"model": "small", "input": "How long?"}


class Policy(BaseModel):
    days: int
    note: str


def read(manager, parse=False):
    with manager as opened:
        got = opened.parse() if parse else opened
        return got if isinstance(got, BaseModel) else list(got)


async def aread(manager, parse=False):
    async with await manager if asyncio.iscoroutine(manager) else manager as opened:
        got = await opened.parse() if parse else opened
        return got if isinstance(got, BaseModel) else [event async for event in got]


CALLS = {
    "chat": lambda c, _: c.chat.completions.create(**CHAT),
    "chat, parse": lambda c, _: c.chat.completions.parse(**CHAT, response_format=Policy),
    "chat, streamed": lambda c, r: r(c.chat.completions.create(**CHAT, **USAGE, stream=True)),
    "chat, stream": lambda c, r: r(c.chat.completions.stream(**CHAT, **USAGE)),
    "chat, with options": lambda c, _: c.with_options(timeout=3).chat.completions.create(**CHAT),
    "chat, streaming response": lambda c, r: r(
        c.chat.completions.with_streaming_response.create(**CHAT), True
    ),
    "responses": lambda c, _: c.responses.create(**RESPONSES),
    "responses, parse": lambda c, _: c.responses.parse(**RESPONSES, text_format=Policy),
    "responses, streamed": lambda c, r: r(c.responses.create(**RESPONSES, stream=True)),
    "responses, stream": lambda c, r: r(c.responses.stream(**RESPONSES)),
    "responses, streaming response": lambda c, r: r(
        c.responses.with_streaming_response.create(**RESPONSES, stream=True), True
    ),
}


def text_of(step):
    output = step.output
    return output["content"] if isinstance(output, dict) else output[0]["content"][0]["text"]


def assert_recorded(run):
    asker, call = run.steps
    assert (call.kind, call.agent, call.model, call.parent) == ("model", "small", "small", 0)
    assert (call.input, text_of(call), call.ending) == (ASK, TEXT, "returned")
    assert (call.tokens_in, call.tokens_out) == (11, 7)
    assert asker.error is None


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_a_call_is_a_child_step_and_is_sent_and_answered_as_a_bare_one(call):
    bare, wire = Wire(TEXT), Wire(TEXT)
    client = wrap(wire.client())
    result = Monitor().run(agent(lambda: call(client, read)))
    assert repr(result.output) == repr(call(bare.client(), read))
    assert (wire.requests, wire.closed) == (bare.requests, bare.closed)
    assert_recorded(result.run)
    assert not result.verdict.gaps


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
async def test_so_is_an_async_call(call):
    bare, wire = Wire(TEXT), Wire(TEXT)
    client = wrap(wire.async_client())

    @agent
    async def ask():
        return await call(client, aread)

    result = await Monitor().arun(ask)
    assert repr(result.output) == repr(await call(bare.async_client(), aread))
    assert (wire.requests, wire.closed) == (bare.requests, bare.closed)
    assert_recorded(result.run)


@pytest.mark.parametrize("stream", [False, True])
def test_the_beta_form_of_responses_is_recorded(stream):
    beta = wrap(Wire(TEXT).client()).beta
    if not hasattr(beta, "responses"):
        pytest.skip("this release of openai has no beta.responses")
    result = Monitor().run(agent(lambda: list(beta.responses.create(**RESPONSES, stream=stream))))
    assert_recorded(result.run)


@pytest.mark.parametrize("stream", [False, True])
def test_a_raw_response_is_recorded(stream):
    create = wrap(Wire(TEXT).client()).chat.completions.with_raw_response.create
    result = Monitor().run(agent(lambda: list(create(**CHAT, **USAGE, stream=stream).parse())))
    assert_recorded(result.run)


def test_the_users_own_client_records_nothing_and_is_unchanged():
    own = Wire("hello").client()
    own.chat.completions.create(**CHAT)
    before = dict(vars(own))
    twin = wrap(own)
    assert isinstance(twin, openai.OpenAI)
    assert wrap(twin) is twin
    assert (type(own), vars(own)) == (openai.OpenAI, before)
    assert Monitor().run(own.chat.completions.create, **CHAT).run.steps == ()
    assert len(Monitor().run(twin.chat.completions.create, **CHAT).run.steps) == 1


def test_outside_a_run_a_call_goes_through():
    reply = wrap(Wire("hello").client()).chat.completions.create(**CHAT)
    assert reply.choices[0].message.content == "hello"


def test_only_a_client_can_be_wrapped():
    with pytest.raises(TypeError, match="OpenAI or AsyncOpenAI client, not module"):
        wrap(openai)


def test_streamed_tool_calls_are_recorded_as_unstreamed_ones_without_their_secrets():
    create = wrap(Wire(("log_in", {"user": "ann", "password": "hunter2!"})).client())
    create = create.chat.completions.create
    run = Monitor().run(lambda: bool([create(**CHAT), list(create(**CHAT, stream=True))])).run
    whole, streamed = run.steps
    assert whole.output == streamed.output
    assert json.loads(whole.output["tool_calls"][0]["function"]["arguments"])["user"] == "ann"
    assert "hunter2" not in json.dumps(run.to_dict())
    assert (streamed.after, streamed.tokens_in) == ((0,), None)


@pytest.mark.parametrize("leave", ["close", "drop"])
def test_an_abandoned_stream_is_closed_and_is_no_error(leave):
    def peek(wrapping):
        wire = Wire(TEXT)
        stream = wrapping(wire.client()).chat.completions.create(**CHAT, stream=True)
        assert type(stream) is openai.Stream
        next(stream), next(stream)
        if leave == "close":
            stream.close()
        del stream
        gc.collect()
        return wire.closed

    result = Monitor(outcome=lambda run: run.output == peek(lambda bare: bare)).run(peek, wrap)
    (step,) = result.run.steps
    assert (step.ending, step.error, text_of(step)) == ("cancelled", None, TEXT[:8])
    assert result.verdict.status == "passed"


async def test_an_async_stream_left_early_keeps_what_had_come():
    wire = Wire(TEXT)
    client = wrap(wire.async_client())
    async with Monitor().start() as result, client.responses.stream(**RESPONSES) as events:
        async for event in events:
            if event.type == "response.output_text.delta":
                break
    (step,) = result.run.steps
    assert (step.ending, text_of(step), wire.closed) == ("cancelled", TEXT[:4], 1)


def test_a_reader_who_stops_at_the_finish_has_had_the_whole_reply():
    create = wrap(Wire(TEXT).client()).chat.completions.create
    with Monitor().start() as result, create(**CHAT, stream=True) as stream:
        next(chunk for chunk in stream if chunk.choices[0].finish_reason)
    assert (result.run.steps[0].ending, text_of(result.run.steps[0])) == ("returned", TEXT)


@pytest.mark.parametrize("wire", [Wire(500), Wire(TEXT, breaks_after=2)], ids=["refused", "cut"])
def test_a_failed_call_raises_as_it_would_bare_and_is_the_cause(wire):
    def ask(client):
        return list(client.chat.completions.create(**CHAT, stream=True))

    with pytest.raises(openai.APIError) as bare:
        ask(wire.client())
    with pytest.raises(openai.APIError) as raised:
        Monitor().run(agent(ignore="client")(ask), wrap(wire.client()))
    assert (raised.type, str(raised.value)) == (bare.type, str(bare.value))
    verdict = verdict_of(raised.value)
    assert (verdict.cause.agent, verdict.secondary) == ("ask", ())


def test_a_call_that_was_tried_again_is_a_bystander():
    client = wrap(Wire(500, "fine").client())

    @agent(returns=str)
    def ask():
        try:
            client.chat.completions.create(**CHAT)
        except openai.APIError:
            return client.chat.completions.create(**CHAT).choices[0].message.content

    verdict = Monitor().run(ask).verdict
    assert (verdict.status, [each.step for each in verdict.bystanders]) == ("passed", [1])


def test_bad_arguments_from_the_model_are_the_fault_of_its_agent():
    client = wrap(Wire(("refund", {"amount": "all of it"})).client())

    @agent(role="tool", accepts=int)
    def refund(amount):
        return "done"

    @agent
    def billing():
        (call,) = client.chat.completions.create(**CHAT).choices[0].message.tool_calls
        return refund(**json.loads(call.function.arguments))

    assert Monitor().run(billing).verdict.cause.place == "billing -> refund"


async def test_parallel_calls_are_not_after_each_other():
    create = wrap(Wire("fine").async_client()).chat.completions.create

    async def fan_out():
        await create(**CHAT)
        await asyncio.gather(create(**CHAT), create(**CHAT))
        await create(**CHAT)

    run = (await Monitor().arun(fan_out)).run
    assert [step.after for step in run.steps] == [(), (0,), (0,), (1, 2)]


def test_a_reply_that_cannot_be_read_is_a_gap_and_reaches_the_caller(monkeypatch):
    monkeypatch.setattr("tests.adapters.openai.wire.completion", lambda _: {"choices": 5})
    result = Monitor().run(wrap(Wire("odd").client()).chat.completions.create, **CHAT)
    assert result.output.choices == 5
    assert "a model call was not recorded" in result.verdict.gaps[0].reason


@pytest.mark.model
@pytest.mark.parametrize("api", ["chat", "responses"])
def test_a_real_servers_stream_is_recorded_as_its_reader_saw_it(api):
    if not (url := os.environ.get("CULPABLE_TEST_SERVER")):
        pytest.skip("no model server: run .ci/models")
    client = wrap(openai.OpenAI(base_url=url, api_key="none"))

    def ask():
        if api == "chat":
            stream = client.chat.completions.create(**CHAT, **USAGE, max_tokens=12, stream=True)
            return "".join(choice.delta.content or "" for each in stream for choice in each.choices)
        stream = client.responses.create(**RESPONSES, max_output_tokens=16, stream=True)
        return "".join(each.delta for each in stream if each.type == "response.output_text.delta")

    result = Monitor().run(ask)
    (step,) = result.run.steps
    assert text_of(step) == result.output != ""
    assert (step.ending, step.tokens_in > 0, step.tokens_out > 0) == ("returned", True, True)


RAW_READS = {
    "lines": lambda response: list(response.iter_lines()),
    "bytes": lambda response: list(response.iter_bytes(7)),
    "text": lambda response: response.text(),
}


@pytest.mark.parametrize("take", RAW_READS.values(), ids=RAW_READS)
@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize("api", ["chat", "responses"])
def test_a_response_that_is_read_raw_is_recorded_and_unchanged(api, stream, take):
    def ask(client):
        endpoint = client.chat.completions if api == "chat" else client.responses
        body = CHAT | USAGE if api == "chat" else RESPONSES
        with endpoint.with_streaming_response.create(**body, stream=stream) as response:
            return take(response)

    result = Monitor().run(agent(lambda: ask(wrap(Wire(TEXT).client()))))
    assert_recorded(result.run)
    assert result.output == ask(Wire(TEXT).client())


async def test_a_raw_stream_is_recorded_when_it_is_awaited():
    @agent
    async def ask():
        create = wrap(Wire(TEXT).async_client()).chat.completions.with_streaming_response.create
        async with create(**CHAT, **USAGE, stream=True) as response:
            return [line async for line in response.iter_lines()]

    assert_recorded((await Monitor().arun(ask)).run)


@pytest.mark.parametrize(
    ("lines", "ending", "error"), [(1, "cancelled", None), (99, "returned", "the server fell over")]
)
def test_a_raw_stream_that_is_left_or_breaks_keeps_its_text(lines, ending, error):
    def ask():
        client = wrap(Wire(TEXT, breaks_after=1).client())
        with client.chat.completions.with_streaming_response.create(**CHAT, stream=True) as raw:
            list(zip(range(lines), raw.iter_lines(), strict=False))

    (call,) = Monitor().run(ask).run.steps
    assert (call.ending, text_of(call)) == (ending, TEXT[:4])
    assert call.error == (error and f"error: {error}")


@pytest.mark.parametrize(
    "pieces",
    [
        [(0, "a", "look", '{"n":'), (0, None, None, "1}"), (0, "b", "look", '{"n":2}')],
        [(0, "", "look", '{"n":1}'), (0, "", "look", '{"n":2}')],
        [(None, "a", "look", '{"n":'), (None, "b", "look", '{"n":2}'), (None, "a", None, "1}")],
        [(0, "a", "look", '{"n":'), (1, "b", "look", '{"n":2}'), (0, "new", None, "1}")],
    ],
    ids=["one index", "no ids either", "no index", "an id for each piece"],
)
def test_parallel_calls_stay_apart_however_a_server_numbers_them(pieces, monkeypatch):
    def chunks(*_):
        for index, identity, name, arguments in pieces:
            function = {"name": name, "arguments": arguments}
            call = {"index": index, "id": identity, "function": function}
            yield {"choices": [{"index": 0, "delta": {"tool_calls": [call]}}]}

    monkeypatch.setitem(Wire.respond.__globals__, "chunks", chunks)
    create = wrap(Wire(TEXT).client()).chat.completions.create
    (call,) = Monitor().run(lambda: list(create(**CHAT, stream=True))).run.steps
    assert [each["function"] for each in call.output["tool_calls"]] == [
        {"name": "look", "arguments": '{"n":1}'},
        {"name": "look", "arguments": '{"n":2}'},
    ]
