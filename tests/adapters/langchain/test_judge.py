import pytest
from langchain_core.language_models import FakeListLLM, GenericFakeChatModel
from langchain_core.messages import AIMessage
from langchain_openai import ChatOpenAI
from tests.evidence.judging.chat_server import chat_server, completion, refusal, verdict

from culpable import Monitor, agent
from culpable_adapters.langchain import LangChainJudge


@agent(rubric="Repeats its input.", categories=["garbled", "rude"])
def echo(text):
    return text


@pytest.fixture
def server():
    with chat_server() as running:
        running.model = ChatOpenAI(model="m", base_url=running.url, api_key="k", max_retries=0)
        yield running


def judged_by(model):
    return Monitor(review=False, judge=LangChainJudge(model)).run(echo, "hello").verdict


def test_a_real_chat_model_gives_reason_category_and_tokens(server):
    server.replies(verdict("fail", "It shouts.", category="rude"))
    found = judged_by(server.model)
    assert (found.cause.category, found.cause.reason) == ("rude", "It shouts.")
    assert (found.cost.tokens_in, found.cost.tokens_out) == (100, 7)


@pytest.mark.parametrize(
    "reply",
    [refusal(500, "it broke"), completion("Fine!"), completion('{"verdict": "pass"}', "length")],
)
def test_a_bad_reply_is_a_gap(server, reply):
    server.replies(reply)
    assert judged_by(server.model).status == "unchecked"


def test_a_models_fallbacks_hold(server):
    server.replies(refusal(500, "it broke"))
    spare = FakeListLLM(responses=['{"verdict": "pass"}'])
    assert judged_by(server.model.with_fallbacks([spare])).status == "passed"


def test_thinking_blocks_are_not_the_answer():
    blocks = [
        {"type": "thinking", "thinking": '{"verdict": "pass"}'},
        {"type": "text", "text": '{"reason": "Garbled.", "verdict": "fail"}'},
    ]
    assert (
        judged_by(GenericFakeChatModel(messages=iter([AIMessage(blocks)]))).status == "attributed"
    )


def test_generate_tells_the_model_the_schema(server):
    server.replies(completion('{"city": "Rome"}'))
    reply = LangChainJudge(server.model).generate("Pick one.", {"required": ["city"]})
    assert (reply.value, reply.tokens_out) == ('{"city": "Rome"}', 7)
    assert '"required":["city"]' in server.requests[0]["messages"][0]["content"]


def test_a_name_in_place_of_a_model_is_refused():
    with pytest.raises(TypeError, match="init_chat_model"):
        LangChainJudge("gpt-4.1-mini")
