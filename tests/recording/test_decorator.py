import asyncio
import copy
import functools
import inspect
import pickle

import pytest
from langchain_core.runnables import RunnableConfig, RunnableLambda

from culpable import Monitor, agent


@agent
def double(number):
    """Twice."""
    return number * 2


def bare(number):
    return number


class Team:
    @agent
    def method(self, text):
        return text

    @agent
    @classmethod
    def outer(cls, text):
        return text

    @classmethod
    @agent
    def inner(cls, text):
        return text

    @staticmethod
    @agent
    def static(text):
        return text

    async def __call__(self, text):
        return text


def steps_of(function, *args, **kwargs):
    return Monitor().run(function, *args, **kwargs).run.steps


def test_a_step_keeps_what_it_received_before_it_changed_it():
    @agent(version=2, role="specialist")
    def grow(items):
        items.append(2)
        return items

    result = Monitor().run(grow, mine := [1])
    mine.append(3)
    (step,) = result.run.steps
    assert result.output is mine
    assert (step.agent, step.input, step.output) == ("grow", [1], [1, 2])
    assert (step.version, step.role, result.run.input) == ("2", "specialist", [1])
    assert step.started_at >= result.run.started_at and step.latency_ms >= 0


def test_several_arguments_are_a_mapping_without_those_that_are_not_data():
    @agent(ignore="client")
    def search(query, client, config: RunnableConfig, *more, k=3, **filters): ...

    (step,) = steps_of(search, "q", object(), {}, 1, year=2026)
    assert step.input == {"query": "q", "more": [1], "k": 3, "year": 2026}


def test_a_config_is_data_unless_a_framework_passed_it():
    work = agent(lambda text, config: text)
    assert (
        steps_of(RunnableLambda(lambda text, config: work(text, config=config)).invoke, "a")[
            0
        ].input
        == "a"
    )
    assert steps_of(work, "a", config={"k": 1})[0].input == {"text": "a", "config": {"k": 1}}


@pytest.mark.parametrize("name", ["method", "outer", "inner", "static"])
def test_self_and_cls_are_not_input(name):
    (step,) = steps_of(getattr(Team(), name), text="hi")
    assert (step.agent, step.input) == (name, "hi")


async def test_callable_objects_partials_and_wrapped_coroutines_are_steps():
    @agent
    @functools.wraps(Team.__call__)
    def behind_a_plain_decorator(*args):
        return Team.__call__(*args)

    async def pipeline():
        one = await agent(Team())("a")
        two = await behind_a_plain_decorator(Team(), "b")
        return one + two + agent(functools.partial(bare, "c"))()

    result = await Monitor().arun(pipeline)
    assert result.output == "abc"
    assert [(s.agent, s.output) for s in result.run.steps] == [
        ("Team", "a"),
        ("__call__", "b"),
        ("bare", "c"),
    ]


def test_a_decorated_function_still_looks_like_itself():
    async def later(text: str): ...

    assert (double.__name__, double.__doc__, double(2)) == ("double", "Twice.", 4)
    assert list(inspect.signature(double).parameters) == ["number"]
    assert inspect.iscoroutinefunction(agent(later))
    assert agent(later).__annotations__ == {"text": str}


@pytest.mark.parametrize("function", [double, agent(returns=int)(bare), Team().method, Team.outer])
def test_decorated_functions_pickle_and_copy(function):
    for again in (pickle.loads(pickle.dumps(function)), copy.deepcopy(function)):
        assert steps_of(again, 2)[0].output == function(2)


def test_a_call_that_does_not_fit_raises_what_it_would_have():
    with pytest.raises(TypeError, match="missing 1 required"):
        Monitor().run(lambda: double())


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda: agent(RunnableLambda(bare)), "bypass"),
        (lambda: agent("name"), "name='name'"),
        (lambda: agent(Team), "goes on a function"),
        (lambda: agent(rubrik="x"), "Did you mean 'rubric'"),
        (lambda: agent(role="routr"), "Did you mean 'router'"),
        (lambda: agent(checks=["x"]), "functions of a step"),
        (lambda: agent(ignore=["numbr"])(bare), "Did you mean 'number'"),
        (lambda: agent(accepts=Team), "is no contract"),
        (lambda: agent(accepts={"category": str}), "no JSON Schema"),
        (lambda: Monitor().run(Team()), "arun"),
        (lambda: Monitor(judge="opnai:x"), "Did you mean 'openai'"),
        (lambda: Monitor(judge=object()), "grade"),
        (lambda: Monitor(sample=2), "from 0 to 1"),
    ],
)
def test_a_mistake_in_the_set_up_raises_at_once(misuse, message):
    with pytest.raises((TypeError, ValueError), match=message):
        misuse()


def test_a_generator_is_one_step_and_not_the_parent_of_its_readers():
    @agent
    def numbers(limit):
        for number in range(2, limit):
            yield double(number)

    steps = steps_of(lambda: [double(number) for number in numbers(4)])
    assert [step.parent for step in steps] == [None, 0, None, 0, None]
    assert steps[0].output == [4, 6]


def test_send_throw_and_return_pass_through_a_generator():
    @agent
    def echo():
        try:
            yield (yield 1)
        except KeyError:
            return "caught"

    def drive():
        stream = echo()
        assert (next(stream), stream.send("x")) == (1, "x")
        with pytest.raises(StopIteration, match="caught"):
            stream.throw(KeyError())

    (step,) = steps_of(drive)
    assert (step.output, step.error) == ([1, "x"], None)


async def test_closing_abandoning_or_cancelling_a_step_is_no_error():
    closed = []

    @agent
    async def stream():
        try:
            yield 1
            yield 2
        finally:
            closed.append(True)

    @agent
    async def forever():
        await asyncio.Event().wait()

    async def pipeline():
        first, second = stream(), stream()
        await anext(first), await anext(second)
        await first.aclose()
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(forever(), 0.01)
        return second

    result = await Monitor().arun(pipeline)
    assert closed == [True]
    assert await anext(result.output) == 2
    await result.output.aclose()
    assert [(s.ending, s.error, s.output) for s in result.run.steps] == [
        ("cancelled", None, [1]),
        ("cancelled", None, [1]),
        ("cancelled", None, None),
    ]
    assert result.verdict.cause is None


def test_steps_past_the_limit_run_but_leave_a_gap(monkeypatch):
    monkeypatch.setattr("culpable._recording.recording.MAX_STEPS", 3)
    checked = agent(returns=int)(bare)
    result = Monitor().run(lambda: [checked(n) for n in range(5)])
    assert (result.output, len(result.run.steps)) == ([0, 1, 2, 3, 4], 3)
    assert result.verdict.status == "unchecked"
    assert "2 steps" in result.verdict.gaps[0].reason


def test_names_lose_the_line_breaks_of_a_yaml_string():
    class Member:
        name = "Tour\nGuide\n"

        @agent
        def plan(self, city):
            return agent(name=" Writer\n")(lambda city: "A walk.")(city)

    monitor = Monitor(agents={"Writer\n": agent(checks=[lambda step: False])})
    verdict = monitor.run(Member().plan, "Lyon").verdict
    assert [step.label for step in verdict.run.steps] == ["Member(Tour Guide).plan", "Writer"]
    assert verdict.cause.agent == "Writer"
