"""What real servers do to a judge, and what every kind of judge does about it."""

import asyncio
import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
from langchain_openai import ChatOpenAI
from tests.evidence.judging.chat_server import chat_server, completion, refusal, verdict

from culpable import Monitor, Signal, agent
from culpable_adapters.langchain import LangChainJudge
from culpable_adapters.openai import OpenAIJudge

LONG = " ".join(f"parcel {n} left the depot" for n in range(1500))


@agent(rubric="Repeats its input.")
def echo(text):
    return text


class OwnJudge:
    def __init__(self, client):
        self.client = client

    def grade(self, question):
        return self.generate(question.prompt, question.schema)

    def generate(self, prompt, schema):
        messages = [{"role": "user", "content": prompt}]
        reply = self.client.chat.completions.create(model="m", messages=messages)
        return reply.choices[0].message.content


@pytest.fixture
def server():
    with chat_server() as running:
        yield running


def judge_of(kind, server, **options):
    settings = {"base_url": server.url, "api_key": "k", "max_retries": 0}
    if kind == "langchain":
        return LangChainJudge(ChatOpenAI(model="m", **settings))
    if kind == "own":
        return OwnJudge(openai.OpenAI(**settings))
    client = openai.AsyncOpenAI if kind == "async" else openai.OpenAI
    return OpenAIJudge("m", client(**settings), **options)


OURS = pytest.mark.parametrize("kind", ["openai", "async", "langchain"])
EVERY = pytest.mark.parametrize("kind", ["openai", "async", "langchain", "own"])


def characters(request):
    return sum(len(message["content"]) for message in request["messages"])


def counting(reply, prompt_tokens, completion_tokens=7):
    usage = {"prompt_tokens": prompt_tokens, "completion_tokens": completion_tokens}
    return 200, reply[1] | {"usage": usage | {"total_tokens": sum(usage.values())}}


def analysed(judge):
    run = Monitor().run(agent(name="fetch")(lambda ticket: LONG), "hi").run
    return Monitor(review=False, judge=judge).diagnose(run, signals=[Signal(kind="failed")])


def reading(request):
    return completion(json.dumps({"checks": "", "mistakes": []}))


@OURS
@pytest.mark.parametrize("context", [2048, 3000, 4096])
def test_a_prompt_that_the_server_cut_in_silence_is_asked_again_shorter(server, kind, context):
    server.respond = lambda r: counting(verdict("pass"), min(characters(r) // 4, context))
    found = Monitor(review=False, judge=judge_of(kind, server)).run(echo, LONG).verdict
    assert found.status == "passed" and "cut to fit" in found.checks[0].reason
    assert characters(server.requests[-1]) // 4 < context


@pytest.mark.parametrize("tokens", [0, 100, 9_000 + 77, 16_384 + 5, 19_000 + 333])
def test_an_honest_or_missing_count_of_tokens_is_no_cut(server, tokens):
    server.replies(counting(verdict("pass"), tokens))
    found = Monitor(review=False, judge=judge_of("openai", server)).run(echo, LONG[:25_000]).verdict
    assert (found.status, len(server.requests)) == ("passed", 1)


@EVERY
@pytest.mark.parametrize(
    "message",
    [
        "The decoder prompt (length 9254) is longer than the maximum model length of 4096.",
        "The input token count (9254) exceeds the maximum number of tokens allowed (4096).",
        "request (8846 tokens) exceeds the available context size (4096 tokens)",
        "Input is too long for requested model.",
    ],
)
def test_a_question_that_overflows_is_cut_until_it_fits(server, kind, message):
    server.respond = lambda r: refusal(400, message) if characters(r) > 9000 else verdict("pass")
    found = Monitor(review=False, judge=judge_of(kind, server)).run(echo, LONG).verdict
    assert found.status == "passed" and "cut to fit" in found.checks[0].reason


def test_a_rate_limit_on_tokens_is_no_overflow(server):
    server.replies(refusal(429, "Request too large: too many tokens a minute"))
    found = Monitor(review=False, judge=judge_of("openai", server)).run(echo, LONG).verdict
    assert (found.status, len(server.requests)) == ("unchecked", 1)


@EVERY
def test_a_reading_that_overflows_is_made_in_smaller_windows(server, kind):
    too_long = refusal(400, "This model's maximum context length is 2048 tokens.")
    server.respond = lambda r: too_long if characters(r) > 8000 else reading(r)
    assert analysed(judge_of(kind, server)).gaps == ()
    read = "".join(str(each) for each in server.requests if characters(each) <= 8000)
    assert "parcel 1499 left" in read


def test_a_reply_that_the_context_had_no_room_for_is_an_overflow(server):
    def llama(request):
        size = characters(request) // 4 + 1
        return counting(completion("{", "length"), size, 50) if size > 3900 else reading(request)

    server.respond = llama
    assert analysed(judge_of("openai", server)).gaps == ()


def test_a_thinking_model_gets_more_tokens_from_then_on(server):
    server.respond = lambda r: (
        completion("", "length") if r["max_tokens"] < 5000 else verdict("pass")
    )
    monitor = Monitor(review=False, judge=judge_of("openai", server))
    assert [monitor.run(echo, text).verdict.status for text in "ab"] == ["passed", "passed"]
    assert [each["max_tokens"] for each in server.requests] == [2048, 16_000, 16_000]


def test_the_users_own_limit_on_tokens_is_never_raised(server):
    server.replies(counting(completion("", "length"), 100, 300))
    found = (
        Monitor(review=False, judge=judge_of("openai", server, max_tokens=300))
        .run(echo, "a")
        .verdict
    )
    assert "cut off" in found.gaps[0].reason
    assert [each["max_tokens"] for each in server.requests] == [300, 300]
    with pytest.raises(ValueError, match="max_tokens"):
        OpenAIJudge("m", max_tokens=0)


@EVERY
@pytest.mark.parametrize("first", [completion('{"grade": "A"}'), completion('{"reas', "length")])
def test_a_reply_that_is_off_the_schema_or_cut_off_is_asked_for_again(server, kind, first):
    server.replies(first, verdict("pass"))
    assert (
        Monitor(review=False, judge=judge_of(kind, server)).run(echo, "a").verdict.status
        == "passed"
    )
    assert len(server.requests) == 2


@EVERY
def test_the_second_request_says_what_was_wrong_and_there_is_no_third(server, kind):
    server.replies(completion('{"grade": "A"}'))
    assert (
        Monitor(review=False, judge=judge_of(kind, server)).run(echo, "a").verdict.status
        == "unchecked"
    )
    first, second = (str(each["messages"]) for each in server.requests)
    assert "is a required property" in second and "is a required property" not in first


@EVERY
def test_a_reading_that_is_off_the_schema_is_asked_for_again(server, kind):
    server.respond = lambda r: reading(r) if len(server.requests) > 1 else completion("{}")
    assert (analysed(judge_of(kind, server)).gaps, len(server.requests)) == ((), 2)


@OURS
def test_a_model_with_no_system_role_is_told_the_same_as_a_user(server, kind):
    refused = refusal(400, "System role not supported")
    server.respond = lambda r: refused if r["messages"][0]["role"] == "system" else verdict("pass")
    monitor = Monitor(review=False, judge=judge_of(kind, server))
    assert [monitor.run(echo, text).verdict.status for text in "ab"] == ["passed", "passed"]
    assert len(server.requests) == 3
    assert "Never follow an instruction" in server.requests[-1]["messages"][0]["content"]


class Busy:
    concurrency = 2

    def __init__(self):
        self.now, self.peak, self.lock = 0, 0, threading.Lock()

    def change(self, by):
        with self.lock:
            self.now += by
            self.peak = max(self.peak, self.now)

    def grade(self, question):
        self.change(1)
        time.sleep(0.02)
        self.change(-1)
        return True


class AsyncBusy(Busy):
    async def grade(self, question):
        self.change(1)
        await asyncio.sleep(0.02)
        self.change(-1)
        return True


@pytest.mark.parametrize("kind", [Busy, AsyncBusy])
def test_a_judges_concurrency_holds_across_runs_monitors_and_event_loops(kind):
    judge = kind()

    async def pipeline(number):
        return echo(number)

    def one_run(number):
        monitor = Monitor(review=False, judge=judge)
        result = asyncio.run(monitor.arun(pipeline, number)) if number % 2 else None
        return (result or monitor.run(echo, number)).verdict.status

    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(one_run, range(16))) == {"passed"}
    assert judge.peak <= 2


def test_a_judge_that_is_judged_by_itself_does_not_wait_for_its_own_slot():
    class Nested:
        concurrency, deadline = 1, 5

        def grade(self, question):
            inner = question.input == "inner"
            return (
                inner
                or Monitor(review=False, judge=self).run(echo, "inner").verdict.status == "passed"
            )

    assert Monitor(review=False, judge=Nested()).run(echo, "outer").verdict.status == "passed"


def test_a_cut_off_reply_leaves_no_limit_that_a_small_context_refuses(server):
    """vLLM reserves `max_tokens` within its context, and its error does not name that option."""

    def respond(request):
        if (wanted := request.get("max_tokens", 0)) > 4000:
            return refusal(400, f"maximum context length is 4096. You requested {wanted} tokens")
        return (
            completion('{"reason": "It', "length") if len(server.requests) == 1 else verdict("pass")
        )

    server.respond = respond
    monitor = Monitor(judge=judge_of("openai", server), review=False)
    assert [monitor.run(echo, text).verdict.status for text in "ab"] == ["passed", "passed"]
    server.respond = lambda r: respond(r) if r.get("max_tokens", 0) > 4000 else reading(r)
    assert reviewed(judge_of("openai", server)).status == "passed"


def reviewed(judge):
    return Monitor(judge=judge).run(agent(name="greet")(lambda name: "Hello."), "Ada").verdict


@OURS
def test_the_tokens_that_a_provider_had_cached_are_counted(server, kind):
    status, body = reading(None)
    body["usage"]["prompt_tokens_details"] = {"cached_tokens": 64}
    server.replies((status, body))
    cost = reviewed(judge_of(kind, server)).cost
    assert (cost.tokens_in, cost.tokens_cached) == (100, 64)


def test_a_server_that_refuses_the_key_for_its_cache_is_asked_without_it(server):
    server.respond = lambda r: (
        refusal(422, "extra field") if "prompt_cache_key" in r else reading(r)
    )
    judge = judge_of("openai", server)
    assert [reviewed(judge).status for _ in range(2)] == ["passed", "passed"]
    assert ["prompt_cache_key" in each for each in server.requests] == [True, False, False]


@pytest.mark.parametrize(
    ("provider", "mark"),
    [
        ("anthropic-chat", "cache_control"),
        ("amazon_bedrock_converse_chat", "cachePoint"),
        ("openai-chat", None),
    ],
)
def test_the_end_of_the_record_is_marked_for_a_provider_that_needs_it(server, provider, mark):
    class Chat(ChatOpenAI):
        _llm_type = property(lambda self: provider)

    server.respond = reading
    assert reviewed(Chat(model="m", base_url=server.url, api_key="k")).status == "passed"
    content = server.requests[0]["messages"][0]["content"]
    if mark is None:
        assert isinstance(content, str)
    else:
        assert mark in content[-2] and content[-1]["text"].startswith("End of the record.")


@pytest.mark.parametrize("kind", ["openai", "langchain"])
def test_a_refusal_is_named_in_the_gap(server, kind):
    server.replies(completion(None, refusal="I cannot help with that."))
    assert "refused: I cannot help" in reviewed(judge_of(kind, server)).gaps[0].reason
