from typing import TypedDict

from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph
from langgraph.types import Command, interrupt

from culpable import Monitor
from culpable_adapters.langgraph import watch


class State(TypedDict):
    answer: str


async def test_another_process_resumes_a_thread_whose_id_looks_like_a_token(tmp_path):
    graph = StateGraph(State).add_node("ask", lambda state: {"answer": interrupt("May I?")})
    app = graph.add_edge(START, "ask").compile(checkpointer=InMemorySaver())
    config = {"configurable": {"thread_id": "sk-proj-" + "a1B2c3D4e5F6" * 4}}
    paused = await watch(app, Monitor(record=tmp_path)).ainvoke({"answer": ""}, config)
    resumed = await watch(app, Monitor(record=tmp_path)).ainvoke(Command(resume="yes"), config)
    assert resumed.verdict.run_id == paused.verdict.run_id
