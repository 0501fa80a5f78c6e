"""`rubrics.INSTRUCTIONS`: each agent is held to the prompt that its own model was given."""

import json

from langchain.agents import create_agent
from langchain_core.tools import tool
from langgraph.graph import START, MessagesState, StateGraph
from tests.adapters.langchain.scripted import Scripted
from tests.adapters.openai.wire import Wire

from culpable import Monitor, agent, read, rubrics
from culpable.testing import ScriptedJudge
from culpable_adapters.langgraph import watch
from culpable_adapters.openai import wrap

EVERY_AGENT = {"*": agent(rubric=rubrics.INSTRUCTIONS)}


def desk(*replies):
    client = wrap(Wire(*replies).client())

    def ask(rule, text):
        messages = [{"role": "system", "content": rule}, {"role": "user", "content": text}]
        return (
            client.chat.completions.create(model="m", messages=messages).choices[0].message.content
        )

    route = agent(name="route")(lambda text: {"team": ask("Reply with one word.", text)})
    tidy = agent(name="tidy")(lambda routed: routed["team"].strip())
    write = agent(name="write")(lambda team: ask("Promise no date.", team))
    return agent(name="desk")(lambda text: write(tidy(route(text))))


def test_each_agent_is_asked_about_its_own_prompt_and_reply_alone():
    judge = ScriptedJudge({"write": "It promises Tuesday."})
    found = (
        Monitor(judge=judge, agents=EVERY_AGENT).run(desk("billing", "By Tuesday."), "Hi").verdict
    )
    asked = {each.agent: each.prompt for each in judge.questions}
    assert asked.keys() == {"route", "write"}
    assert "Reply with one word." in asked["route"] and "Promise no date." not in asked["route"]
    assert "Promise no date." in asked["write"] and "By Tuesday." in asked["write"]
    assert (found.cause.agent, found.cause.basis, found.gaps) == ("write", "judged", ())


def test_it_is_never_on_unasked():
    judge = ScriptedJudge()
    Monitor(judge=judge).run(desk("billing", "Soon."), "Hi")
    assert judge.questions == []


def test_a_run_with_no_model_call_is_unchecked_and_says_why():
    judge = ScriptedJudge()
    found = Monitor(judge=judge, agents=EVERY_AGENT).run(agent(name="a")(str.upper), "hi").verdict
    assert (found.status, judge.questions) == ("unchecked", [])
    assert "no model call" in found.gaps[0].reason


def test_a_conversation_within_one_step_is_one_question():
    client = wrap(Wire("Which order?", "It is at customs.", "Zollamt.").client())

    @agent(rubric=rubrics.INSTRUCTIONS + " It is polite.")
    def support(text):
        chat = [{"role": "system", "content": "Promise no date."}]
        for said in (text, "A-1"):
            chat.append({"role": "user", "content": said})
            reply = client.chat.completions.create(model="m", messages=chat).choices[0].message
            chat.append({"role": "assistant", "content": reply.content})
        other = [{"role": "user", "content": f"In German: {reply.content}"}]
        return client.chat.completions.create(model="m", messages=other).choices[0].message.content

    judge = ScriptedJudge()
    Monitor(judge=judge).run(support, "Where is it?")
    chat, translation = sorted(judge.questions, key=lambda each: -len(each.input))
    assert (len(chat.input), len(chat.output), len(translation.input)) == (2, 3, 1)


def test_a_workers_own_calls_are_its_work_and_not_its_input():
    refund = tool("refund", description="Pays.")(lambda item: "paid")
    replies = [[("refund", {"item": "lamp"})], "Done."]
    worker = create_agent(Scripted(replies=replies), [refund], system_prompt="Be exact.")
    graph = StateGraph(MessagesState).add_node("worker", worker).add_edge(START, "worker")
    judge = ScriptedJudge()
    watch(graph.compile(), Monitor(judge=judge), agents=EVERY_AGENT).invoke(
        {"messages": [("user", "Refund the rug.")]}
    )
    (question,) = judge.questions
    assert "lamp" in repr(question.output) and "lamp" not in repr(question.input)


def test_a_prebuilt_agent_is_held_to_its_system_prompt():
    graph = create_agent(Scripted(replies=["On Tuesday."]), [], system_prompt="Promise no date.")
    judge = ScriptedJudge(lambda question: "Promise no date." not in question.prompt)
    app = watch(graph, Monitor(judge=judge), agents=EVERY_AGENT)
    assert app.invoke({"messages": [("user", "When?")]}).verdict.cause.basis == "judged"


def test_a_saved_chat_is_held_to_its_system_message(tmp_path):
    chat = [("system", "Promise no date."), ("user", "When?"), ("assistant", "On Tuesday.")]
    (path := tmp_path / "chat.json").write_text(
        json.dumps([{"role": role, "content": text} for role, text in chat])
    )
    judge = ScriptedJudge(lambda question: "Promise no date." not in question.prompt)
    assert Monitor(judge=judge).diagnose(*read(path), EVERY_AGENT).cause.agent == "assistant"
