"""On every feature, a watched graph does what the bare one does, and a planted fault is found."""

import os
import re

import langgraph.graph
import pytest
from langgraph.checkpoint.memory import InMemorySaver
from tests.adapters.langgraph.features import BAD, FEATURES, GOOD, IS_OLDEST

from culpable import Monitor, agent, verdict_of
from culpable_adapters.langgraph import survey, watch

pytestmark = [
    pytest.mark.filterwarnings("ignore::pydantic.warnings.PydanticDeprecationWarning"),
    pytest.mark.filterwarnings("ignore::langgraph.warnings.LangGraphDeprecationWarning"),
    pytest.mark.parametrize("build", FEATURES.values(), ids=FEATURES),
]

MODES = ["values", "updates", "messages", "custom", "tasks", "checkpoints", "debug"]
THREAD = {"configurable": {"thread_id": "t"}}
VARYING = re.compile(
    r", id=\\*'[0-9a-f-]{36}\\*'|[0-9a-f-]{32,36}|\d{4}-\d\d-\d\dT[\d:.+]+|0x[0-9a-f]+"
)


@pytest.fixture(params=["as installed", "on the fallback"])
def in_full(request):
    """Whether the run loop is followed. On a changed copy of LangGraph, it may not be."""
    if request.param == "on the fallback":
        request.getfixturevalue("fallback")
        return False
    if copy := os.environ.get("CHANGED_LANGGRAPH"):
        assert langgraph.graph.__file__.startswith(copy)
        return not survey._obstacle_in_release()
    return True


def assert_has_no_other_gap(verdict, in_full):
    assert ["cannot watch" in gap.reason for gap in verdict.gaps] == ([] if in_full else [True])


def assert_is_good(verdict, in_full):
    assert verdict.status == ("passed" if in_full else "unchecked"), verdict
    assert_has_no_other_gap(verdict, in_full)


def is_current(step):
    return BAD not in str(step.output)


def watched(graph):
    monitor = Monitor(outcome=lambda run: BAD not in str(run.output))
    keys = getattr(getattr(graph, "builder", None), "channels", ())
    output = next((key for key in ("reply", "messages") if key in keys), None)
    return watch(graph, monitor, output=output, agents={"quote": agent(checks=[is_current])})


def twins(build):
    """The same application twice, bare and watched."""
    (bare, given), (other, same) = (build(GOOD, checkpointer=InMemorySaver()) for _ in range(2))
    return (bare, given), (watched(other), same)


def plain(items):
    """Without ids and times, and without the order of what ran at once."""
    items = list(items)  # An agent gives a message its name after that has been streamed.
    return sorted(VARYING.sub("", repr(item)) for item in items)


def saved(graph):
    return plain(
        (
            each.config,
            each.metadata,
            plain(each.checkpoint["channel_values"].items()),
            plain(each.pending_writes),
        )
        for each in graph.checkpointer.list(THREAD)
    )


def test_it_returns_and_checkpoints_what_the_bare_graph_does(build, in_full):
    (bare, given), (app, same) = twins(build)
    # An old LangGraph saves in the background while the next step changes what it saves.
    expected = bare.invoke(given, THREAD, durability="sync")
    state = app.invoke(same, THREAD, durability="sync")
    assert plain([state]) == plain([expected])
    assert saved(app) == saved(bare)
    assert_is_good(state.verdict, in_full)


def test_it_streams_what_the_bare_graph_does(build, in_full):
    (bare, given), (app, same) = twins(build)
    stream = app.stream(same, THREAD, stream_mode=MODES, subgraphs=True)
    assert plain(stream) == plain(bare.stream(given, THREAD, stream_mode=MODES, subgraphs=True))
    assert_is_good(stream.verdict, in_full)


async def test_it_streams_the_same_asynchronously(build, in_full):
    (bare, given), (app, same) = twins(build)
    expected = bare.astream(given, THREAD, stream_mode=MODES, subgraphs=True)
    stream = app.astream(same, THREAD, stream_mode=MODES, subgraphs=True)
    assert plain([chunk async for chunk in stream]) == plain([chunk async for chunk in expected])
    assert_is_good(stream.verdict, in_full)


async def test_it_gives_the_events_that_the_bare_graph_does(build, in_full):
    (bare, given), (app, same) = twins(build)
    expected = [event async for event in bare.astream_events(given, THREAD)]
    stream = app.astream_events(same, THREAD)
    assert plain([event async for event in stream]) == plain(expected)
    assert_is_good(stream.verdict, in_full)


@pytest.mark.parametrize("way", ["invoke", "ainvoke", "astream_events"])
async def test_a_planted_fault_is_the_cause(build, way, in_full):
    if IS_OLDEST and (build.__name__, way) == ("entrypoint_and_tasks", "astream_events"):
        pytest.skip("this LangGraph loses the result of a task when it streams events")
    graph, given = build(BAD)
    result = getattr(watched(graph), way)(given)
    if way == "ainvoke":
        result = await result
    elif way == "astream_events":
        assert [event async for event in result]
    verdict = verdict_of(result)
    if build.__name__ == "cache" and not in_full:  # No callback tells of a cached node.
        assert (verdict.status, verdict.cause) == ("unexplained", None)
        return
    assert (verdict.status, verdict.cause.agent) == ("attributed", "quote")
    accused = [verdict.cause, *verdict.secondary]
    assert {each.agent for each in accused} == {"quote"}
    assert accused[-1].category == "is_current"
    assert_has_no_other_gap(verdict, in_full)
