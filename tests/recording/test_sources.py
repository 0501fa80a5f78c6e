import functools
import inspect
from pathlib import Path
from typing import TypedDict

import pytest
from langchain_core.runnables import RunnableLambda
from langchain_core.tools import BaseTool, tool
from langgraph.graph import END, START, StateGraph

from culpable import Monitor, Run, Step, Verdict, agent
from culpable_adapters.langchain import CallbackHandler
from culpable_adapters.langgraph import watch


def place(function):
    return f"{Path(__file__).name}:{inspect.getsourcelines(function)[1]}"


def places_in(run):
    return {step.agent: step.source and Path(step.source).name for step in run.steps}


def logged(function):
    @functools.wraps(function)
    def wrapper(*args):
        return function(*args)

    return wrapper


def plain(word, ending=""):
    return word + ending


class Desk:
    def __call__(self, word):
        return word

    def answer(self, word):
        return word


@pytest.mark.parametrize(
    ("given", "written"),
    [
        (plain, plain),
        (logged(plain), plain),
        (functools.lru_cache(plain), plain),
        (functools.partial(plain, ending="!"), plain),
        (Desk().answer, Desk.answer),
        (Desk(), Desk.__call__),
    ],
)
def test_a_step_is_at_the_function_that_its_author_wrote(given, written):
    run = Monitor().run(agent(name="step")(given), "word").run
    assert places_in(run) == {"step": place(written)}


def test_a_function_that_is_not_the_applications_has_no_source():
    assert Monitor().run(agent(name="shout")(str.upper), "word").run.steps[0].source is None


def test_a_path_is_relative_only_inside_the_working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    outside = tmp_path.parent / "elsewhere" / "desk.py"
    sources = []
    for file in (tmp_path / "shop" / "desk.py", outside):
        names = {"__name__": "desk"}
        exec(compile("\ndef desk(word): return word", str(file), "exec"), names)
        sources.append(Monitor().run(agent(names["desk"]), "word").run.steps[0].source)
    assert sources == ["shop/desk.py:2", f"{outside.as_posix()}:2"]


class State(TypedDict, total=False):
    word: str


@tool
def look_up(word: str) -> str:
    """Looks a word up."""
    return word


class Spell(BaseTool):
    name: str = "spell"
    description: str = "Spells a word."

    def _run(self, word):
        return word


def find(state):
    return {"word": Spell().invoke(look_up.invoke(state["word"]))}


def route(state):
    return END


def test_nodes_routers_and_tools_know_their_functions():
    graph = StateGraph(State).add_node(find).add_edge(START, "find")
    app = watch(graph.add_conditional_edges("find", route).compile())
    assert places_in(app.invoke({"word": "rug"}).verdict.run) == {
        "find": place(find),
        "look_up": place(look_up.func),
        "spell": place(Spell._run),
        "route": place(route),
    }


def test_two_runnables_with_one_name_keep_their_own_places():
    handler = CallbackHandler()
    for function in (plain, Desk().answer):
        RunnableLambda(function, name="step").invoke("word", {"callbacks": [handler]})
        assert places_in(handler.run) == {"step": place(function)}


def test_a_cause_takes_its_source_into_print_the_log_and_the_store(tmp_path, events):
    monitor = Monitor(record=tmp_path)
    verdict = monitor.run(agent(checks=[lambda step: False])(plain), "word").verdict
    source = verdict.cause.source
    assert source.endswith(place(plain))
    assert source in str(verdict)
    assert events("verdict")[0].cause_source == source
    assert monitor.find(verdict.run_id).cause.source == source
    assert Verdict.from_dict(verdict.to_dict()).cause.source == source


def test_the_fingerprint_is_that_of_the_log_and_does_not_move_with_the_code(events):
    checked = agent(name="step", checks=[lambda step: step.output != "bad"])
    one, other = (
        Monitor().run(checked(each), "bad").verdict for each in (plain, lambda word: word)
    )
    assert one.cause.source != other.cause.source
    assert one.fingerprint == events("verdict")[0].fingerprint == one.to_dict()["fingerprint"]
    assert Monitor().run(checked(plain), "good").verdict.fingerprint is None
    assert one.fingerprint == other.fingerprint


def test_todays_spec_gives_a_stored_step_its_source_and_leaves_its_name():
    stored = Run(id="1", steps=(Step(index=0, agent="old", input="word", output="word"),))
    renamed = agent(name="new", aliases=["old"], checks=[lambda step: False])(plain)
    assert places_in(Monitor().diagnose(stored, agents=[renamed]).run) == {"old": place(plain)}
