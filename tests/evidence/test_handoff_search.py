"""Which handoffs a judge is asked about, in a bad run that nothing explains."""

from langchain_core.messages import AIMessage
from langgraph.graph import START, MessagesState, StateGraph

from culpable import Monitor, agent
from culpable.testing import ScriptedJudge
from culpable_adapters.langgraph import watch


def monitored(judge):
    return Monitor(judge=judge, outcome=lambda run: False)


def panel(judge):
    """Twelve agents who each read all that the others said."""

    def speaker(number):
        return lambda state: {"messages": [AIMessage(f"Point {len(state['messages'])}/{number}")]}

    graph = StateGraph(MessagesState).add_sequence([(f"a{n}", speaker(n)) for n in range(12)])
    app = watch(graph.add_edge(START, "a0").compile(), monitored(judge))
    return app.invoke({"messages": [("user", "Well?")]}).verdict


def test_every_producer_is_asked_about_before_any_is_asked_about_twice():
    judge = ScriptedJudge()
    verdict = panel(judge)
    assert {each.agent for each in judge.questions} == {f"a{n}" for n in range(11)}
    assert "only 24 of 66 handoffs" in str(verdict.gaps)


def test_what_the_whole_reading_answers_is_not_asked_for_each_reader():
    judge = ScriptedJudge(generate=lambda prompt, schema: "")
    panel(judge)
    asked = sorted((int(each.agent[1:]), int(each.consumer[1:])) for each in judge.questions)
    assert asked == [(n, n + 1) for n in range(11)]


def test_a_long_line_is_covered_to_its_end_with_the_evidence_first():
    def line(text):
        for n in range(80):
            said = "I will assume that it is 12." if n == 41 else f"note {n}"
            text = agent(name=f"a{n}")(lambda text, said=said: said)(text)
        return text

    judge = ScriptedJudge()
    monitored(judge).run(line, "go")
    asked = sorted(int(each.agent[1:]) for each in judge.questions)
    assert (len(asked), asked[0], asked[-1]) == (24, 0, 78)
    assert {40, 41} <= set(asked)
