import asyncio
import contextlib
import json
from typing import TypedDict

import agents as sdk
import openai
import pytest
from langchain.agents import create_agent
from langchain_core.messages import SystemMessage
from langchain_core.output_parsers import JsonOutputParser
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.runnables import RunnableLambda
from pydantic import BaseModel
from tests.adapters.openai.wire import SETTINGS, httpx
from tests.evidence.detectors.kit import (
    asker,
    calls,
    chat_model,
    client,
    disliked,
    finding,
    line,
    transport,
)

from culpable import Monitor, agent, read
from culpable_adapters.langchain import CallbackHandler
from culpable_adapters.langgraph import watch
from culpable_adapters.openai import wrap
from culpable_adapters.openai_agents import Runner

sdk.set_tracing_disabled(True)

OFFER = [{"type": "function", "function": {"name": "refund"}}]
STUMP = {"content": "You can return it with", "finish_reason": "length"}


class State(TypedDict, total=False):
    question: str
    policy: str
    draft: object
    reply: str


def send(state):
    return {"reply": f"Hello. {state['draft']}"}


def with_the_client(reply, tmp_path):
    ask = asker(reply)
    draft = agent(name="draft")(lambda question: ask(question, tools=OFFER))
    return Monitor().run(lambda q: agent(send)({"draft": draft(q)}), "May I?").verdict


def with_a_stream(reply, tmp_path):
    create = client(reply).chat.completions.create

    @agent
    def draft(question):
        messages = [{"role": "user", "content": question}]
        chunks = create(model="small", messages=messages, tools=OFFER, stream=True)
        return "".join(chunk.choices[0].delta.content or "" for chunk in chunks)

    return Monitor().run(draft, "May I?").verdict


def in_a_graph(reply, tmp_path):
    model = chat_model(reply).bind_tools(OFFER)
    graph = line(State, draft=lambda s: {"draft": model.invoke(s["question"]).text}, send=send)
    return watch(graph, output="reply").invoke({"question": "May I?"}).verdict


def in_a_chain(reply, tmp_path):
    model, handler = chat_model(reply).bind_tools(OFFER), CallbackHandler()
    draft = RunnableLambda(lambda question: {"draft": model.invoke(question).text}, name="draft")
    (draft | send).invoke("May I?", {"callbacks": [handler]})
    return handler.verdict


def imported(data, tmp_path):
    (tmp_path / "export.json").write_text(json.dumps(data))
    return Monitor().diagnose(next(read(tmp_path)))


def answer_to(reply):
    message = {"content": reply} if isinstance(reply, str) else dict(reply)
    ending = message.pop("finish_reason", "stop")
    return {"role": "assistant", "name": "draft", "content": None} | message, ending


def in_a_request_log(reply, tmp_path):
    message, ending = answer_to(reply)
    request = {"messages": [{"role": "user", "content": "May I?"}], "tools": OFFER}
    response = {"choices": [{"message": message, "finish_reason": ending}]}
    return imported({"request": request, "response": response}, tmp_path)


def in_spans(reply, tmp_path):
    message, ending = answer_to(reply)
    call = {
        "gen_ai.operation.name": "chat",
        "gen_ai.input.messages": json.dumps([{"role": "user", "content": "May I?"}]),
        "gen_ai.output.messages": json.dumps([message]),
        "gen_ai.response.finish_reasons": [ending],
        "gen_ai.tool.definitions": json.dumps(OFFER),
    }
    draft = {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": "draft"}
    spans = [
        {"span_id": "1", "name": "invoke_agent draft", "attributes": draft},
        {"span_id": "2", "parent_id": "1", "name": "chat", "attributes": call},
    ]
    return imported(
        [each | {"trace_id": "7", "start_time": 1, "end_time": 2} for each in spans], tmp_path
    )


RECORDERS = [with_the_client, with_a_stream, in_a_graph, in_a_chain, in_a_request_log, in_spans]
AS_TEXT = '{"name": "refund", "arguments": {"order": "A"}}'


@pytest.mark.parametrize("record", RECORDERS)
@pytest.mark.parametrize(
    ("reply", "grade", "category"),
    [
        (STUMP, "fault", "cut_off"),
        ({"finish_reason": "content_filter"}, "fault", "filtered"),
        ({"refusal": "I will not."}, "fault", "refusal"),
        ("I'm sorry, but I can't help with that request.", "sign", "refusal"),
        ("", "sign", "blank_reply"),
        ("Let me check that for you. " * 12, "fault", "repetition"),
        ("The rule is that " + "goods may be " * 15, "fault", "repetition"),
        (AS_TEXT, "fault", "call_as_text"),
        (f"Sure. <tool_call>{AS_TEXT}</tool_call>", "fault", "call_as_text"),
        ('refund(order="A")', "fault", "call_as_text"),
        (calls("refund", '{"order": "A'), "fault", "unparsed_call"),
        (calls("pay_back"), "fault", "unknown_tool"),
    ],
)
def test_a_reply_that_fell_short_is_its_agents_in_every_adapter(
    tmp_path, record, reply, grade, category
):
    assert finding(record(reply, tmp_path)) == (grade, "draft", category)


@pytest.mark.parametrize("record", RECORDERS)
@pytest.mark.parametrize(
    "reply",
    [
        "Yes, you may.",
        {"content": '{"allowed": true}', "finish_reason": "length"},
        "I can't promise a date, but you may return it at any of our shops.",
        "| size | stock |\n" + "| small | none in stock now |\n" * 12,
        "\n".join(f"Shop {letter} takes returns by hand." for letter in "ABCDEFGHIJKL"),
        'An order looks like {"name": "lamp", "arguments": "none"} in our files.',
    ],
)
def test_a_sound_reply_is_left_alone_and_its_call_is_on_record(tmp_path, record, reply):
    verdict = record(reply, tmp_path)
    (call,) = (step for step in verdict.run.steps if step.finish_reason)
    assert (finding(verdict), call.tools) == (None, ("refund",))


def test_a_cut_reply_that_was_asked_for_again_is_mended_but_not_by_another_item():
    def run(*prompts):
        ask = asker(STUMP, "You can return it within a month.")
        return Monitor().run(agent(name="draft")(lambda: [ask(each) for each in prompts])).verdict

    assert finding(run("May I?", "May I? Be brief.")) is None
    assert finding(run("Sum up page one.", "Sum up page two.")) == ("fault", "draft", "cut_off")


def test_a_label_at_its_token_limit_counts_only_in_a_bad_run():
    ask = asker({"content": "billing", "finish_reason": "length"})
    verdict = Monitor().run(agent(name="classify")(lambda q: ask(q, max_tokens=1)), "Hm?").verdict
    assert (verdict.cause, disliked(verdict).cause.category) == (None, "cut_off")


@pytest.mark.parametrize(("status", "found"), [("completed", None), ("incomplete", "cut_off")])
def test_an_incomplete_response_is_cut_off(status, found):
    text = {"type": "output_text", "text": "You can return it with"}
    body = {
        "id": "r",
        "status": status,
        "output": [{"type": "message", "role": "assistant", "content": [text]}],
    }
    body |= {"incomplete_details": {"reason": "max_output_tokens"}} if found else {}
    http = httpx.Client(
        transport=httpx.MockTransport(lambda request: httpx.Response(200, json=body))
    )
    create = wrap(openai.OpenAI(http_client=http, **SETTINGS)).responses.create
    verdict = (
        Monitor().run(agent(name="draft")(lambda q: create(model="m", input=q).id), "Hm?").verdict
    )
    assert finding(verdict) == (found and ("fault", "draft", found))


def test_the_agents_sdk_gets_the_finish_reason_from_a_wrapped_client():
    async def run(reply):
        http = httpx.AsyncClient(transport=transport(reply))
        model = sdk.OpenAIChatCompletionsModel(
            "small", wrap(openai.AsyncOpenAI(http_client=http, **SETTINGS))
        )
        return (await Runner().run(sdk.Agent("draft", model=model), "May I?")).verdict

    assert finding(asyncio.run(run(STUMP))) == ("fault", "draft", "cut_off")
    assert finding(asyncio.run(run("Yes, you may."))) is None


class Rating(BaseModel):
    score: int


@pytest.mark.parametrize(
    ("structured", "good"),
    [
        (lambda model: model | JsonOutputParser(), '{"score": 3}'),
        (
            lambda model: model.with_structured_output(Rating, method="function_calling"),
            calls("Rating", score=3),
        ),
    ],
)
def test_structured_output_that_never_came_is_a_fault_unless_a_retry_got_it(structured, good):
    def run(*replies):
        rate = structured(chat_model(*replies))

        def draft(state):
            for _ in range(2):
                with contextlib.suppress(ValueError):
                    if rating := rate.invoke(state["question"]):
                        return {"draft": rating}
            return {"draft": "neutral"}

        return watch(line(State, draft=draft, send=send)).invoke({"question": "Buy?"}).verdict

    assert finding(run("Rather good.")) == ("fault", "draft", "unparsed_output")
    assert finding(run("Rather good.", good)) is None


def test_prose_where_json_was_asked_for_is_a_fault():
    def run(reply):
        ask = asker(reply)
        rate = agent(name="rate")(lambda q: bool(ask(q, response_format={"type": "json_object"})))
        return finding(Monitor().run(rate, "Buy?").verdict)

    assert run("Rather good.") == ("fault", "rate", "unparsed_output")
    assert run('```json\n{"score": 3}\n```') is None


def test_a_broken_call_is_mended_only_by_a_later_call():
    def note(text: str) -> str:
        """Save a note."""
        return "Noted."

    def run(*replies):
        clerk = create_agent(chat_model(calls("note", '{"text": "bul'), *replies), [note])

        def draft(state):
            history = clerk.invoke({"messages": [("user", "Bulbs.")]})["messages"][:1]
            return {"draft": clerk.invoke({"messages": [*history, ("user", "Try again.")]})}

        return watch(line(State, draft=draft)).invoke({"question": ""}).verdict

    assert run("Fine.").cause.category == "unparsed_call"
    assert run(calls("note", text="bulbs"), "Fine.").cause is None


@pytest.mark.parametrize(
    ("system", "found"),
    [
        (("system", "Answer from: {policy}"), False),
        (SystemMessage("Answer from {policy}, briefly."), True),
        (SystemMessage("The documents:\n{{documents}}"), True),
        (SystemMessage("The form is at /orders/{order_id}."), False),
        (SystemMessage("Reply in this format:\nAnswer: {answer}"), False),
        (SystemMessage('Reply with `{policy}` or {"policy": 1}.'), False),
    ],
)
def test_a_variable_left_in_a_prompt_is_a_sign(system, found):
    write = ChatPromptTemplate.from_messages([system, ("user", "{question}")]) | chat_model("Yes.")
    graph = line(
        State,
        fetch=lambda s: {"policy": "Any time."},
        draft=lambda s: {"draft": write.invoke(s).text},
    )
    verdict = watch(graph).invoke({"question": "May I?"}).verdict
    assert finding(verdict) == (("sign", "draft", "unfilled_prompt") if found else None)


@pytest.mark.parametrize(
    ("request_", "text", "found"),
    [
        ("Write to Ann.", "Dear {name}, see shop.example.", True),
        ("Write to Ann.", "Dear Ann. Yours, [Your Name]", True),
        ("Write a template.", "Dear {name}, thank you.", False),
        ("How do I greet?", "Use `print(f'Hi {name}')`.", False),
        ("Where?", "At https://shop.example/{order}/track.", False),
    ],
)
def test_a_blank_left_in_the_answer_is_a_sign_on_its_writer(request_, text, found):
    draft = agent(name="draft")(lambda request: text)
    verdict = Monitor().run(lambda q: agent(send)({"draft": draft(q)}), request_).verdict
    assert finding(verdict) == (("sign", "draft", "unfilled_answer") if found else None)


@pytest.mark.parametrize(
    ("last", "is_lost"),
    [("Buy it, since nobody objects.", True), ("I can't give you advice on that.", False)],
)
def test_a_refusal_in_words_is_a_sign_where_another_agent_took_it_for_the_work(last, is_lost):
    ask = asker("I can't provide personalised investment advice.", last)
    critic = agent(name="critic")(lambda question: ask(question))
    chair = agent(name="chair")(lambda view: ask(f"Decide. The critic says: {view}"))
    assert finding(Monitor().run(lambda q: chair(critic(q)), "Buy?").verdict) == (
        ("sign", "critic", "refusal") if is_lost else None
    )


def test_telling_the_user_what_cannot_be_done_is_no_refusal():
    desk = agent(name="desk")(asker("Sorry, I can't help with changes to a basic fare."))
    assert finding(Monitor().run(desk, "Move my flight.").verdict) is None


@pytest.mark.parametrize(
    ("total", "wording", "is_null"),
    [
        (None, "Your total is {} euros.", True),
        (None, "You owe ${}.", True),
        (12, "Your total is {} euros.", False),
        (None, "Allergies: {}", False),
        (None, "It is free, and None of it is taxed.", False),
    ],
)
def test_a_none_that_was_worded_into_the_answer_is_a_sign_on_its_writer(total, wording, is_null):
    add_up = agent(name="add_up")(lambda order: {"item": "lamp", "total": total})
    write = agent(name="write")(lambda bill: wording.format(bill["total"]))
    verdict = Monitor().run(lambda order: write(add_up(order)), "A lamp.").verdict
    assert finding(verdict) == (("sign", "add_up", "null_in_answer") if is_null else None)


def test_a_blank_is_laid_on_the_step_that_filled_the_others_and_not_on_the_template():
    load = agent(name="load")(lambda request: "Dear {name}, your {item} is here.")
    fill = agent(name="fill")(lambda template: template.replace("{item}", "lamp"))
    verdict = Monitor().run(lambda request: fill(load(request)), "Tell Ann.").verdict
    assert finding(verdict) == ("sign", "fill", "unfilled_answer")
