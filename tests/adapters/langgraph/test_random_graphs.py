"""In a random graph of branches, fan-outs, loops and subgraphs, one planted fault is found."""

import asyncio
import itertools
import operator
from typing import Annotated, TypedDict

from hypothesis import given, settings
from hypothesis import strategies as st
from langgraph.graph import END, START, StateGraph
from langgraph.types import Command, Send

from culpable import Monitor, agent, verdict_of
from culpable_adapters.langgraph import watch

STAGES = st.recursive(
    st.sampled_from(["plain", "command", "router", "parallel", "fan_out", "loop"]),
    lambda stages: st.lists(stages, min_size=1, max_size=3),
    max_leaves=5,
)
FAULTS = ["wrong_word", "error", "dropped_key", "goto_nowhere"]


class State(TypedDict, total=False):
    text: str
    parts: Annotated[list, lambda old, new: old + new if new else []]
    rounds: int
    noise: Annotated[int, operator.add]


class Builder:
    """Every worker passes its text on, so each one after the fault fails the same check."""

    def __init__(self, target=None, fault=None):
        self.target, self.fault = target, fault
        self.workers, self.unread = [], []
        self._numbers = itertools.count(99, -1)  # So that the order of names is no help.

    def worker(self, graph, work, goto=(), keys=("text",)):
        name = f"worker_{next(self._numbers)}"
        fault = self.fault if len(self.workers) == self.target else None
        self.workers.append(name)

        def node(state):
            if fault == "error":
                raise LookupError(name)
            # A state that is passed on counts as read whole, so `work` gets only its own keys.
            read = {key: state[key] for key in keys if key in state}
            update = work(read, "wrong" if fault == "wrong_word" else name)
            update |= {"misspelt": 1} if fault == "dropped_key" else {}
            to = [*goto, "nowhere"] if fault == "goto_nowhere" else list(goto)
            return Command(update=update, goto=to) if to else update

        graph.add_node(name, node)
        return name

    def writer(self, graph, goto=()):
        return self.worker(graph, lambda state, word: {"text": f"{state['text']} {word}"}, goto)

    def part(self, graph):
        return self.worker(graph, lambda state, word: {"parts": [f"{state['text']} {word}"]})

    def gather(self, graph):
        def join(state, word):
            return {"text": f"{state['parts']} {word}", "parts": []}

        return self.worker(graph, join, keys=["parts"])

    def stage(self, graph, stage, last):
        if isinstance(stage, list):
            name = f"subgraph_{next(self._numbers)}"
            graph.add_node(name, self.graph(stage)).add_edge(last, name)
            return name
        return getattr(self, stage)(graph, last)

    def plain(self, graph, last):
        graph.add_edge(last, name := self.writer(graph))
        unread = f"analytics_{next(self._numbers)}"
        graph.add_node(unread, lambda state: {"noise": 1}).add_edge(last, unread)
        self.unread.append(unread)
        return name

    def command(self, graph, last):
        second = self.writer(graph)
        graph.add_edge(last, self.writer(graph, goto=[second]))
        return second

    def router(self, graph, last):
        taken = self.writer(graph)
        graph.add_conditional_edges(last, lambda s: bool(s["text"]), {True: taken, False: END})
        return taken

    def parallel(self, graph, last):
        branches, gather = [self.part(graph), self.part(graph)], self.gather(graph)
        for branch in branches:
            graph.add_edge(last, branch)
        graph.add_edge(branches, gather)
        return gather

    def fan_out(self, graph, last):
        part, gather = self.part(graph), self.gather(graph)
        graph.add_conditional_edges(
            last, lambda s: [Send(part, {"text": s["text"] + n}) for n in "ab"]
        )
        graph.add_edge(part, gather)
        return gather

    def loop(self, graph, last):
        def revise(state, word):
            return {"text": f"{state['text']} {word}", "rounds": state.get("rounds", 0) + 1}

        name, after = self.worker(graph, revise, keys=["text", "rounds"]), self.writer(graph)
        graph.add_conditional_edges(name, lambda state: name if state["rounds"] % 3 else after)
        graph.add_edge(last, name)
        return after

    def graph(self, stages):
        graph, last = StateGraph(State), START
        for stage in stages:
            last = self.stage(graph, stage, last)
        return graph.compile()

    def verdict(self, stages, is_async, noisy):
        graph = self.graph(stages)
        agents = dict.fromkeys(self.workers, agent(checks=[lambda s: "wrong" not in str(s.output)]))
        agents |= dict.fromkeys(self.unread, agent(checks=[lambda step: not noisy]))
        app, given = (
            watch(graph, Monitor(), output="text", agents=agents),
            ({"text": "go"}, {"recursion_limit": 99}),
        )
        try:
            return verdict_of(asyncio.run(app.ainvoke(*given)) if is_async else app.invoke(*given))
        except LookupError as error:
            return verdict_of(error)


@settings(max_examples=40)
@given(st.lists(STAGES, min_size=1, max_size=3), st.sampled_from(FAULTS), st.booleans(), st.data())
def test_one_planted_fault_is_found_and_none_in_the_healthy_twin(stages, fault, is_async, data):
    healthy = Builder()
    verdict = healthy.verdict(stages, is_async, noisy=False)
    assert (verdict.status, verdict.bystanders) == ("passed", ())

    target = data.draw(st.integers(0, len(healthy.workers) - 1))
    verdict = Builder(target, fault).verdict(stages, is_async, noisy=True)
    assert verdict.cause.agent == healthy.workers[target]
    assert not {each.agent for each in verdict.secondary} & set(healthy.unread)
