import asyncio
import os
import threading

import openai
import pytest
from tests.evidence.judging.chat_server import HANG, chat_server, completion, refusal, verdict

from culpable import Monitor, Question, agent
from culpable_adapters.openai import OpenAIJudge

QUESTION = Question(kind="step", agent="echo", rubric="Is polite.", input="hi", output="hello")
CITY = {
    "type": "object",
    "properties": {"city": {"type": "string", "enum": ["Paris", "Rome"]}},
    "required": ["city"],
    "additionalProperties": False,
}


@agent(rubric="Repeats its input.", categories=["garbled", "rude"])
def echo(text):
    return text


@pytest.fixture
def server():
    with chat_server() as running:
        yield running


def judge_on(server, kind=openai.OpenAI, **options):
    return OpenAIJudge("m", kind(base_url=server.url, api_key="k", **{"max_retries": 0, **options}))


@pytest.fixture(params=[openai.OpenAI, openai.AsyncOpenAI])
def judged(request, server):
    """Runs `echo` under a monitor whose judge has a sync or an async client."""

    def run(text="hello", **options):
        return (
            Monitor(review=False, judge=judge_on(server, request.param, **options))
            .run(echo, text)
            .verdict
        )

    return run


def test_a_failure_brings_its_reason_category_and_tokens(server, judged):
    server.replies(verdict("fail", "It shouts.", category="rude"))
    found = judged()
    assert (found.cause.agent, found.cause.category) == ("echo", "rude")
    assert (found.cause.reason, found.cause.basis) == ("It shouts.", "judged")
    assert (found.cost.tokens_in, found.cost.tokens_out) == (100, 7)


@pytest.mark.parametrize(
    ("reply", "said"),
    [
        (refusal(429, "slow down"), "429"),
        (refusal(500, "it broke"), "500"),
        (refusal(401, "bad key"), "bad key"),
        (refusal(400, "no such thing"), "no such thing"),
        ((200, "<html>Sign in to the proxy</html>"), "no chat completion"),
        ((200, {"choices": []}), "no chat completion"),
        (completion("Looks fine to me!"), "no use"),
        (completion(None), "empty"),
        (completion(None, refusal="I won't."), "I won't."),
        (completion('{"verdict": "pass"}', "length"), "cut off"),
        (completion("", "content_filter"), "content filter"),
        (completion('{"verdict": true}'), "no use"),
        (verdict("maybe"), "'maybe'"),
        (verdict("unsure", "I cannot see the policy."), "cannot see the policy"),
    ],
)
def test_a_bad_reply_is_a_gap_that_says_why(server, judged, reply, said):
    server.replies(reply)
    found = judged()
    assert found.status == "unchecked"
    assert said in str(found.gaps[0])
    assert len(server.requests) == (2 if said in ("no use", "empty", "cut off", "'maybe'") else 1)


def test_the_clients_own_retries_hold(server, judged):
    server.replies(refusal(429, "slow down"), refusal(500, "it broke"), verdict("pass"))
    assert judged(max_retries=2).status == "passed"
    assert len(server.requests) == 3


def test_the_clients_own_timeout_holds(server, judged):
    server.replies(HANG)
    assert "APITimeoutError" in str(judged(timeout=0.1).gaps[0])


def test_refused_parameters_are_dropped_or_renamed_and_remembered(server):
    def fussy(request):
        for name in ("temperature", "max_tokens", "response_format"):
            if name in request:
                return refusal(400, f"Unsupported parameter: '{name}'")
        return verdict("pass")

    server.respond = fussy
    for kind in (openai.OpenAI, openai.AsyncOpenAI):
        server.requests.clear()
        monitor = Monitor(review=False, judge=judge_on(server, kind))
        assert [monitor.run(echo, text).verdict.status for text in "ab"] == ["passed", "passed"]
        assert len(server.requests) == 3 + 2
        assert set(server.requests[-1]) == {"model", "messages", "max_completion_tokens"}


def test_a_server_that_objects_whatever_is_sent_is_not_asked_for_ever(server, judged):
    server.replies(refusal(400, "temperature max_tokens max_completion_tokens response_format"))
    assert judged().status == "unchecked"
    assert set(server.requests[-1]) == {"model", "messages"}


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("temperature", "temperature is outside the valid range (0, 1]"),
        ("response_format", "The compiled grammar is too large"),
    ],
)
def test_an_option_that_is_out_of_range_is_left_out(server, option, message):
    def fussy(request):
        if len(server.requests) > 10:
            return refusal(401, "asked too often")
        return refusal(400, message) if option in request else verdict("pass")

    server.respond = fussy
    assert judge_on(server).grade(QUESTION).passed
    assert [option in request for request in server.requests] == [True, False]
    assert "max_tokens" in server.requests[-1]


def test_a_step_too_large_for_the_server_is_cut_and_the_check_says_so(server, judged):
    overflow = refusal(400, "the request is too large", type="exceed_context_size_error")
    server.respond = lambda request: overflow if len(str(request)) > 9000 else verdict("pass")
    found = judged("start " + "word " * 4000 + "end")
    assert found.status == "passed"
    assert "cut" in found.checks[0].reason


def test_no_room_for_the_reply_drops_the_token_limit_for_that_request_only(server):
    overflow = refusal(400, "'max_tokens' is too large for a maximum context length of 2048")
    server.replies(overflow, verdict("pass"))
    judge = judge_on(server)
    assert judge.grade(QUESTION).passed and judge.grade(QUESTION).passed
    assert ["max_tokens" in request for request in server.requests] == [True, False, True]


def test_one_refused_schema_does_not_cost_the_others_their_structured_output(server):
    server.replies(
        refusal(400, "Invalid schema", param="response_format"), completion("{}"), verdict("pass")
    )
    judge = judge_on(server)
    assert judge.generate("Pick a city.", CITY).value == "{}"
    judge.grade(QUESTION)
    assert ["response_format" in request for request in server.requests] == [True, False, True]
    assert "Paris" in server.requests[1]["messages"][0]["content"]


@pytest.mark.parametrize("kind", [openai.OpenAI, openai.AsyncOpenAI])
async def test_the_event_loop_runs_on_while_the_server_thinks(server, kind):
    loop, loop_ran = asyncio.get_running_loop(), threading.Event()

    def respond(request):
        loop.call_soon_threadsafe(loop_ran.set)
        return verdict("pass" if loop_ran.wait(20) else "fail")

    async def application():
        return echo("hello")

    server.respond = respond
    result = await Monitor(review=False, judge=judge_on(server, kind)).arun(application)
    assert result.verdict.status == "passed"


def test_an_async_client_serves_one_event_loop_after_another(server):
    async def application(text):
        return echo(text)

    monitor = Monitor(review=False, judge=judge_on(server, openai.AsyncOpenAI))
    results = [asyncio.run(monitor.arun(application, text)) for text in "ab"]
    results += [monitor.run(echo, "c"), asyncio.run(monitor.arun(application, "d"))]
    assert [result.verdict.status for result in results] == ["passed"] * 4


async def test_a_client_shared_with_the_application_still_works_for_it(server):
    client = openai.AsyncOpenAI(base_url=server.url, api_key="k", max_retries=0)
    monitor = Monitor(review=False, judge=OpenAIJudge("m", client))
    assert (await asyncio.to_thread(monitor.run, echo, "hi")).verdict.status == "passed"
    assert (await client.chat.completions.create(model="m", messages=[])).choices


def test_a_named_judge_finds_a_keyless_server_through_the_environment(server, monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    assert (
        Monitor(review=False, judge="openai:llama3.2:3b").run(echo, "caf\udce9").verdict.status
        == "passed"
    )
    assert server.requests[0]["model"] == "llama3.2:3b"


def test_a_missing_key_is_a_gap_that_names_the_variable(monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    monkeypatch.delenv("OPENAI_BASE_URL", raising=False)
    judge = OpenAIJudge("m")
    with pytest.raises(ValueError, match="OPENAI_API_KEY"):
        judge.prepare()
    assert "OPENAI_API_KEY" in str(
        Monitor(review=False, judge=judge).run(echo, "hi").verdict.gaps[0]
    )


@pytest.mark.model
class TestOnARealServer:
    """The model is tiny, so these test the wire and not the judging."""

    @pytest.fixture(params=[openai.OpenAI, openai.AsyncOpenAI])
    def judge(self, request):
        if not (url := os.environ.get("CULPABLE_TEST_SERVER")):
            pytest.skip("no model server: run .ci/models")
        return OpenAIJudge("any", request.param(base_url=url, api_key="none"))

    def test_the_answer_follows_the_schema(self, judge):
        found = Monitor(review=False, judge=judge, deadline=200).run(echo, "Good morning.").verdict
        (check,) = found.checks
        assert check.answered or "could not tell" in check.reason
        assert "no use" not in check.reason
        assert found.cost.tokens_in > 200 and found.cost.tokens_out > 5

    async def test_generated_data_follows_the_schema(self, judge):
        reply = judge.generate("Which city is the capital of France?", CITY)
        reply = await reply if asyncio.iscoroutine(reply) else reply
        assert "".join(reply.value.split()) in ('{"city":"Paris"}', '{"city":"Rome"}')

    async def test_a_question_is_cut_to_the_servers_context(self, judge):
        long = Question(kind="step", agent="a", rubric="Is polite.", input="7 " * 3000, output="Hi")
        answer = judge.grade(long)
        answer = await answer if asyncio.iscoroutine(answer) else answer
        assert answer.reason.endswith("(cut to fit the model's context)")
        assert answer.tokens_in < 2048
