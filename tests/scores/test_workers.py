import json
import re

import pytest

from culpable import Monitor, agent, score
from culpable._cli import main
from culpable._io.present import highlight
from culpable.testing import ScriptedJudge

pytest.importorskip("langchain.agents")

from langchain.agents import create_agent
from langchain.agents.middleware import before_model
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import tool
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import create_react_agent

from culpable_adapters.langgraph import watch

pytestmark = pytest.mark.filterwarnings("ignore:create_react_agent has been moved")


class Model(BaseChatModel):
    """Calls its tool, then answers. The request may tell it to crash or to be rude."""

    uses: str

    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, tools, **options):
        return self

    def _generate(self, messages, stop=None, run_manager=None, **options):
        if messages[0].content == f"crash {self.uses}":
            raise TimeoutError("no reply")
        if messages[-1].type == "tool":
            reply = AIMessage("Go away." if messages[0].content == f"rude {self.uses}" else "Done.")
        else:
            call = {"name": self.uses, "args": {"order": "A-17"}, "id": self.uses}
            reply = AIMessage("", tool_calls=[call])
        return ChatResult(generations=[ChatGeneration(message=reply)])


@tool
def look_up(order: str) -> str:
    """Finds an order."""
    return "a lamp"


@tool
def refund(order: str) -> str:
    """Refunds an order."""
    return "refunded"


def with_middleware(model, tools):
    @before_model
    def audit(state, runtime):
        return None

    return create_agent(model, tools, middleware=[audit])


def in_turn(**nodes):
    graph = StateGraph(MessagesState).add_sequence(list(nodes.items()))
    return graph.add_edge(START, next(iter(nodes))).compile()


def desk(make=create_agent):
    return in_turn(
        orders=make(Model(uses="look_up"), [look_up]), billing=make(Model(uses="refund"), [refund])
    )


def served(graph, *requests, record=None, **agents):
    verdicts = []
    app = watch(graph, Monitor(on_verdict=verdicts.append, record=record), agents=agents)
    for request in requests:
        if request.startswith("crash"):
            with pytest.raises(TimeoutError):
                app.invoke({"messages": [("user", request)]})
        else:
            app.invoke({"messages": [("user", request)]})
    return verdicts


def is_polite(step):
    return step.output["messages"][-1]["content"] != "Go away."


def nodes(card):
    return {n.agent: (n.score.passed, n.score.failed, n.score.unchecked) for n in card.nodes}


@pytest.mark.parametrize("make", [create_agent, with_middleware, create_react_agent])
def test_a_prebuilt_worker_is_one_node_beside_its_tools(make):
    card = score(served(desk(make), "hello"))
    assert nodes(card) == dict.fromkeys(["orders", "billing", "look_up", "refund"], (0, 0, 1))
    assert [(edge.place, edge.handoffs) for edge in card.edges] == [("orders -> billing", 1)]
    assert [path.place for path in card.paths] == ["orders > billing"]


@pytest.mark.parametrize("fault", ["crash", "rude"])
def test_two_workers_faults_stay_apart_however_the_runs_are_split(fault, tmp_path):
    requests = ["hello", f"{fault} look_up", f"{fault} refund", f"{fault} refund"]
    verdicts = served(desk(), *requests, record=tmp_path, model=agent(checks=[is_polite]))
    card = score(verdicts)
    assert [(cause.place, cause.count) for cause in card.causes] == [("billing", 2), ("orders", 1)]
    assert nodes(card)["orders"] == (3, 1, 0)
    assert nodes(card)["billing"][1] == 2
    assert score(verdicts[2:]) + score(verdicts[:2]) == card == score(tmp_path)


def test_a_contract_on_the_plumbing_scores_the_handoff_between_workers():
    short = {"type": "object", "properties": {"messages": {"type": "array", "maxItems": 3}}}
    card = score(served(desk(), "hello", model=agent(accepts=short)))
    assert [cause.place for cause in card.causes] == ["orders -> billing"]
    assert {edge.place: edge.contract.failed for edge in card.edges}["orders -> billing"] == 1
    assert {edge.consumer for edge in card.edges} <= {"orders", "billing"}


def test_drift_names_the_worker_whose_model_began_to_fail():
    before, after = (score(served(desk(), request) * 40) for request in ("hello", "crash refund"))
    drifts = after.drift(before)
    assert [each.place for each in drifts if each.kind == "cause"] == ["billing"]
    assert not any(re.search("model|tools|Model", each.place) for each in drifts)


def test_a_teams_own_subgraph_nodes_keep_their_rows():
    team = in_turn(plan=lambda state: {}, orders=create_agent(Model(uses="look_up"), [look_up]))
    card = score(served(in_turn(team=team), "hello"))
    assert set(nodes(card)) == {"team", "plan", "orders", "look_up"}


@pytest.mark.parametrize(("name", "row"), [("orders", "orders"), (None, "model")])
@pytest.mark.parametrize("make", [create_agent, create_react_agent])
def test_an_agent_watched_by_itself_is_one_node_under_the_name_of_its_causes(make, name, row):
    if make is create_react_agent and name is None:
        row = "agent"
    worker = make(Model(uses="look_up"), [look_up], name=name)
    card = score(served(worker, "hello", "crash look_up"))
    assert nodes(card) == {row: (0, 1, 2), "look_up": (0, 0, 1)}
    assert [cause.agent for cause in card.causes] == [row]
    assert {path.agents for path in card.paths} == {(row,)}
    assert not card.edges


def test_a_function_that_is_named_like_a_model_node_keeps_its_row():
    graph = StateGraph(MessagesState).add_node("agent", lambda state: {}).add_edge(START, "agent")
    assert set(nodes(score(served(graph.compile(name="orders"), "hello")))) == {"agent"}


def test_the_agents_of_a_run_that_the_review_passed_have_passed_and_its_tools_have_not():
    def reviewed(**mistakes):
        app = watch(desk(), Monitor(judge=ScriptedJudge(review=mistakes)))
        return app.invoke({"messages": [("user", "hello")]}).verdict

    rows = nodes(score([reviewed(), reviewed(), reviewed(billing="It refunded the lamp.")]))
    assert (rows["billing"], rows["orders"], rows["refund"]) == ((2, 1, 0), (2, 0, 1), (0, 0, 3))


def test_show_finds_a_cause_under_its_workers_name(tmp_path, capsys):
    served(desk(), "crash look_up", "crash refund", record=tmp_path)
    assert main(["show", str(tmp_path), "--cause", "billing"]) == 0
    out = capsys.readouterr().out
    assert "billing: TimeoutError" in out
    assert "1 run: 1 attributed" in out


def drawn(store, capsys):
    assert main(["report", str(store), "-o", "-"]) == 0
    page = capsys.readouterr().out
    return json.JSONDecoder().raw_decode(page.split('"pipeline":', 1)[1])[0]


def test_the_report_draws_the_workers_and_their_tools(tmp_path, capsys):
    served(desk(), "hello", "crash refund", record=tmp_path)
    pipeline = drawn(tmp_path, capsys)
    boxes = {node["label"] for node in pipeline["nodes"]}
    assert boxes == {"input", "orders", "billing", "look_up", "refund"}
    assert len(pipeline["links"]) == 4


def test_the_report_draws_a_lone_agent_between_the_input_and_its_tool(tmp_path, capsys):
    served(create_agent(Model(uses="look_up"), [look_up], name="orders"), "hello", record=tmp_path)
    pipeline = drawn(tmp_path, capsys)
    assert [node["label"] for node in pipeline["nodes"]] == ["input", "orders", "look_up"]
    assert len(pipeline["links"]) == 2


def test_the_row_of_a_lone_agent_leads_to_the_step_that_failed():
    worker = create_agent(Model(uses="look_up"), [look_up], name="orders")
    (verdict,) = served(worker, "crash look_up")
    assert {side.step for side in highlight.of_agent("orders", verdict)} == {0}


class Supervisor(Model):
    def _generate(self, messages, stop=None, run_manager=None, **options):
        reply = AIMessage("Done.")
        if len(messages) == 1:
            reply = AIMessage("", tool_calls=[{"name": self.uses, "args": {}, "id": "handoff"}])
        return ChatResult(generations=[ChatGeneration(message=reply)])


def test_a_supervisor_is_drawn_first_and_hands_nothing_to_itself(tmp_path, capsys):
    create_supervisor = pytest.importorskip("langgraph_supervisor").create_supervisor
    billing = create_agent(Model(uses="refund"), [refund], name="billing")
    graph = create_supervisor([billing], model=Supervisor(uses="transfer_to_billing")).compile()
    card = score(served(graph, "hello", record=tmp_path))
    assert [edge.place for edge in card.edges] == ["supervisor -> billing", "billing -> supervisor"]
    pipeline = drawn(tmp_path, capsys)
    centres = zip(pipeline["nodes"], pipeline["across"]["centres"], strict=True)
    left = {node["label"]: x for node, (x, _) in centres}
    assert left["input"] < left["supervisor"] < left["billing"]
