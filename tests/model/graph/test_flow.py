import asyncio

from culpable import Monitor, agent


def named(name, function):
    return agent(name=name)(function)


def edges(run):
    return {(run.steps[e.source].agent, run.steps[e.target].agent, e.observed) for e in run.edges}


def test_edges_follow_the_data_and_not_the_order():
    plan = named("plan", lambda task: {"query": "refund policy", "tone": "kind"})
    search = named("search", lambda query: ["page one", "page two"])
    write = named("write", lambda task, tone, page: "text")

    def pipeline(task):
        planned = plan(task)
        return write(task, planned["tone"], search(planned["query"])[1])

    run = Monitor().run(pipeline, "help").run
    assert [(e.source, e.target, e.fields, e.observed) for e in run.edges] == [
        (0, 1, ("query",), True),
        (0, 2, ("tone",), True),
        (1, 2, ("page",), True),
    ]


def test_a_value_that_code_turns_into_another_leaves_an_assumed_edge():
    first, second = named("first", lambda: "value"), named("second", lambda text: None)
    run = Monitor().run(lambda: second(first()[::-1])).run
    assert edges(run) == {("first", "second", False)}


def test_a_flag_that_two_steps_share_is_no_observed_edge():
    first, second = named("first", lambda: {"ok": True}), named("second", lambda done: None)
    assert edges(Monitor().run(lambda: (first(), second(True))).run) == {("first", "second", False)}


async def test_parallel_steps_have_no_edge_between_them_even_if_neither_waits():
    async def same(text):
        return "same answer"

    split, join = named("split", lambda task: "part"), named("join", lambda parts: "done")

    async def pipeline(task):
        part = split(task)
        return join(await asyncio.gather(named("a", same)(part), named("b", same)(part)))

    run = (await Monitor().arun(pipeline, "task")).run
    pairs = [("split", "a"), ("split", "b"), ("a", "join"), ("b", "join")]
    assert edges(run) == {(*pair, True) for pair in pairs}
    assert run.steps[-1].after == (1, 2)
