import asyncio
import gc
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from typing import Literal

import pytest
from langchain_core.output_parsers import JsonOutputParser, StrOutputParser
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.runnables import (
    RunnableBranch,
    RunnableLambda,
    RunnableParallel,
    RunnablePassthrough,
)
from pydantic import BaseModel
from tests.adapters.langchain.scripted import WAYS, says

from culpable import HandoffViolation, Monitor, agent, verdict_of
from culpable.testing import ScriptedJudge
from culpable_adapters.langchain import CallbackHandler

PROMPT = ChatPromptTemplate.from_template("Classify: {ticket}")
TICKET = {"ticket": "I was charged twice"}
Category = Literal["billing", "technical"]
every_way = pytest.mark.parametrize("call", WAYS.values(), ids=WAYS)


def using(handler):
    return {"callbacks": [handler]}


def support(category, routed=None):
    def route(category):
        (routed if routed is not None else []).append(category)
        return f"sent to {category}"

    triage = (PROMPT | says(category) | StrOutputParser()).with_config(run_name="triage")
    return triage | RunnableLambda(route)


def shape(run):
    return [(step.agent, step.parent, step.after) for step in run.steps]


@every_way
def test_a_chain_gives_what_it_gives_bare_and_its_plumbing_is_folded(call):
    handler = CallbackHandler(agents={"route": agent(accepts=Category)})
    assert call(support("billing"), TICKET, using(handler)) == call(support("billing"), TICKET, {})
    run = handler.run
    assert shape(run) == [("triage", None, ()), ("Scripted", 0, ()), ("route", None, (0,))]
    triage, model, route = run.steps
    assert (run.input, triage.input, triage.output) == (TICKET, TICKET, "billing")
    assert (route.input, route.output, run.output) == ("billing", *["sent to billing"] * 2)
    assert (model.kind, model.tokens_in, model.tokens_out) == ("model", 11, 7)
    assert model.input[0]["content"] == "Classify: I was charged twice"
    assert (model.output["type"], model.output["content"]) == ("ai", "billing")
    assert (0, 2, True) in [(edge.source, edge.target, edge.observed) for edge in run.edges]
    assert handler.verdict.status == "passed"


@every_way
def test_a_drifted_word_is_blamed_on_the_handoff_from_its_writer(call):
    handler = CallbackHandler(agents={"route": agent(accepts=Category)})
    assert call(support("refund_issue"), TICKET, using(handler)) == "sent to refund_issue"
    assert handler.verdict.cause.place == "triage -> route"
    assert handler.verdict.cause.problems[0].got == "refund_issue"


@every_way
@pytest.mark.parametrize(
    "agents", [{"route": agent(accepts=Category)}, {"triage": agent(returns=Category)}]
)
def test_strict_mode_stops_the_chain_before_the_consumer_runs(call, agents):
    handler, routed = CallbackHandler(Monitor(strict=True), agents=agents), []
    with pytest.raises(HandoffViolation) as raised:
        call(support("refund_issue", routed), TICKET, using(handler))
    verdict = verdict_of(raised.value)
    assert (routed, raised.value.producer) == ([], "triage")
    assert (verdict.cause.agent, verdict.secondary) == ("triage", ())
    assert handler.verdict is verdict


@every_way
def test_a_refused_input_ends_the_run_with_a_verdict(call):
    handler = CallbackHandler(Monitor(strict=True), agents={"abs": agent(accepts=int)})
    with pytest.raises(HandoffViolation):
        call(RunnableLambda(lambda x: x, name="abs"), "five", using(handler))
    assert handler.verdict.cause.kind == "input"


@every_way
def test_an_exception_propagates_and_only_the_step_that_raised_it_is_blamed(call):
    error = KeyError("plan")

    def look_up(words):
        yield words
        raise error

    async def alook_up(words):
        yield words
        raise error

    handler = CallbackHandler()
    chain = RunnableLambda(look_up, alook_up) | StrOutputParser() | (lambda x: x)
    with pytest.raises(KeyError) as raised:
        call(chain, "hi", using(handler))
    assert raised.value is error
    assert (verdict_of(error).cause.agent, verdict_of(error).secondary) == ("look_up", ())


def test_a_parser_that_chokes_is_named():
    handler = CallbackHandler()
    with pytest.raises(ValueError, match="Invalid json"):
        (PROMPT | says("no json here") | JsonOutputParser()).invoke(TICKET, using(handler))
    assert handler.verdict.cause.agent == "JsonOutputParser"


@every_way
def test_parallel_branches_are_not_after_each_other(call):
    def named(name):
        return RunnableLambda(lambda _: f"from {name}", name=name)

    chain = named("first") | RunnableParallel(a=named("a"), b=named("b")) | named("last")
    handler = CallbackHandler()
    call(chain, "x", using(handler) | {"max_concurrency": 1})
    steps = handler.run.steps
    after = {step.agent: sorted(steps[index].agent for index in step.after) for step in steps}
    assert after == {"first": [], "a": ["first"], "b": ["first"], "last": ["a", "b"]}
    assert steps[-1].input == {"a": "from a", "b": "from b"}


@every_way
def test_the_producer_of_an_assigned_field_is_found_past_later_steps(call):
    def price(order):
        return "twelve"

    def stock(order):
        return 3

    def bill(order):
        return "billed"

    class Order(BaseModel):
        price: int

    chain = RunnablePassthrough.assign(price=price) | RunnablePassthrough.assign(stock=stock) | bill
    handler = CallbackHandler(agents={"bill": agent(accepts=Order)})
    call(chain, {"item": "lamp"}, using(handler))
    assert handler.verdict.cause.place == "price -> bill"


def test_a_branchs_conditions_are_routers():
    def is_billing(text):
        return "charge" in text

    handler = CallbackHandler()
    branch = RunnableBranch((is_billing, RunnableLambda(len, name="billing")), lambda _: 0)
    branch.invoke("a charge", using(handler))
    steps = [(step.agent, step.kind, step.after) for step in handler.run.steps]
    assert steps == [("is_billing", "router", ()), ("billing", "agent", (0,))]


@pytest.mark.parametrize("way", ["invoke", "ainvoke"])
@pytest.mark.parametrize(
    "mend",
    [
        lambda model: model.with_retry(wait_exponential_jitter=False),
        lambda model: model.with_fallbacks([says("fine")]),
    ],
    ids=["retry", "fallback"],
)
def test_a_failure_that_was_made_good_is_a_bystander(way, mend):
    handler = CallbackHandler(agents={"StrOutputParser": agent(returns=str)})
    chain = PROMPT | mend(says(TimeoutError("slow"), "fine")) | StrOutputParser()
    assert WAYS[way](chain, TICKET, using(handler)) == "fine"
    assert handler.verdict.status == "passed"
    assert [each.category for each in handler.verdict.bystanders] == ["TimeoutError"]


@every_way
def test_a_decorated_function_is_one_step_and_holds_the_steps_it_calls(call):
    @agent
    def tidy(text):
        return text.strip()

    @agent(name="drafter", returns=int)
    def draft(text):
        return says("a draft").invoke(tidy(text)).content

    handler = CallbackHandler()
    call(RunnableLambda(draft) | (lambda text: tidy(text)), " hi ", using(handler))
    assert shape(handler.run) == [
        ("drafter", None, ()),
        ("tidy", 0, ()),
        ("Scripted", 0, (1,)),
        ("RunnableLambda", None, (0,)),
        ("tidy", 3, ()),
    ]
    assert handler.verdict.cause.agent == "drafter"


@every_way
def test_inside_a_run_the_handler_adds_to_that_run(call):
    verdicts, note = [], agent(name="note")(lambda text: text)
    handler = CallbackHandler(Monitor(on_verdict=verdicts.append))
    run = Monitor().run(lambda: note(call(support("billing"), note(TICKET), using(handler)))).run
    outer = [(step.agent, step.after) for step in run.steps if step.parent is None]
    assert outer == [("note", ()), ("triage", (0,)), ("route", (1,)), ("note", (3,))]
    assert (verdicts, handler.verdict) == ([], None)


def test_a_streams_reader_is_no_part_of_the_run():
    handler, show = CallbackHandler(), agent(name="show")(lambda chunk: chunk)
    chain = says("a long reply") | StrOutputParser()
    other = CallbackHandler()
    for chunk in chain.stream("hi", using(handler)):
        assert handler.verdict is None
        show(chunk)
        chain.invoke("again", using(other))
    assert shape(handler.run) == shape(other.run)
    assert [step.agent for step in handler.run.steps] == ["Scripted"]


@pytest.mark.parametrize("is_async", [False, True])
def test_a_stream_left_early_blames_nobody(is_async):
    monitor = Monitor(outcome=lambda run: run.output == "a long reply")
    handler = CallbackHandler(monitor, agents={"StrOutputParser": agent(returns=Category)})
    chain = PROMPT | says("a long reply") | StrOutputParser()

    async def peek():
        stream = chain.astream(TICKET, using(handler))
        await anext(stream)
        await stream.aclose()

    if is_async:
        asyncio.run(peek())
    else:
        next(chain.stream(TICKET, using(handler)))
    assert (handler.run.ending, handler.verdict.status) == ("cancelled", "unchecked")


def echo_chain():
    return RunnableLambda(lambda x: x, name="one") | RunnableLambda(lambda x: x, name="two")


def test_threads_that_share_a_handler_each_read_their_own_verdict():
    handler, together = CallbackHandler(), threading.Barrier(8)
    chain = echo_chain().with_config(callbacks=[handler])

    def serve(number):
        chain.invoke(number)
        together.wait(10)
        return [step.input for step in handler.run.steps]

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(serve, range(8))) == [[number] * 2 for number in range(8)]


async def test_so_do_tasks():
    handler, together = CallbackHandler(), asyncio.Barrier(30)
    await echo_chain().ainvoke("before", using(handler))

    async def serve(number):
        await echo_chain().ainvoke(number, using(handler))
        await together.wait()
        return [step.input for step in handler.run.steps]

    assert await asyncio.gather(*map(serve, range(30))) == [[number] * 2 for number in range(30)]


def test_each_item_of_a_batch_is_a_run():
    verdicts = []
    handler = CallbackHandler(Monitor(on_verdict=verdicts.append))
    assert echo_chain().batch([1, 2, 3], using(handler)) == [1, 2, 3]
    inputs = [[step.input for step in verdict.run.steps] for verdict in verdicts]
    assert inputs == [[1, 1], [2, 2], [3, 3]]


async def test_judging_leaves_the_event_loop_free():
    loop, freed = asyncio.get_running_loop(), threading.Event()

    def wait_for_the_loop(question):
        loop.call_soon_threadsafe(freed.set)
        return freed.wait(5)

    monitor = Monitor(judge=ScriptedJudge(wait_for_the_loop))
    handler = CallbackHandler(monitor, agents={"two": agent(rubric="Echoes.")})
    await echo_chain().ainvoke("hi", using(handler))
    assert handler.verdict.status == "passed"


def test_a_model_alone_is_a_run_with_the_configs_tags_and_thread():
    handler = CallbackHandler()
    config = using(handler) | {"tags": ["beta"], "configurable": {"thread_id": "t1"}}
    says("hello").invoke("hi", config | {"metadata": {"thread_id": "t1"}})
    run = handler.run
    assert (run.tags, run.thread, run.output["content"]) == (("beta",), "t1", "hello")


def test_two_handlers_on_one_call_record_it_once():
    first, second = CallbackHandler(), CallbackHandler()
    echo_chain().invoke(1, {"callbacks": [first, second]})
    assert (len(first.run.steps), second.run) == (2, None)


def test_switched_off_it_records_and_enforces_nothing():
    monitor = Monitor(enabled=False, strict=True)
    handler = CallbackHandler(monitor, agents={"route": agent(accepts=int)})
    assert support("billing").invoke(TICKET, using(handler)) == "sent to billing"
    assert (handler.run.steps, handler.verdict.status) == ((), "unchecked")


def test_a_misspelt_name_is_logged_once(events):
    handler = CallbackHandler(agents={"rotue": agent(accepts=Category)})
    for _ in range(2):
        support("billing").invoke(TICKET, using(handler))
    (logged,) = events("fault")
    assert "Did you mean 'route'?" in logged.getMessage()


def test_a_fault_of_ours_is_a_gap(monkeypatch):
    monkeypatch.setattr("culpable_adapters.langchain.calls.tokens_in", lambda _: 1 / 0)
    handler = CallbackHandler(agents={"route": agent(accepts=Category)})
    assert support("billing").invoke(TICKET, using(handler)) == "sent to billing"
    assert handler.verdict.status == "unchecked"
    assert "ZeroDivisionError" in handler.verdict.gaps[0].reason


def test_a_fault_as_the_run_ends_still_leaves_a_verdict(monkeypatch):
    monkeypatch.setattr("culpable_adapters.langchain.calls.tokens_in", lambda _: 1 / 0)
    handler = CallbackHandler()
    assert says("hello").invoke("hi", using(handler)).content == "hello"
    assert "ZeroDivisionError" in handler.verdict.gaps[0].reason


def test_finished_runs_are_not_kept():
    runs = []
    handler = CallbackHandler(Monitor(on_verdict=lambda each: runs.append(weakref.ref(each.run))))
    for call in [*WAYS.values()] * 3:
        call(support("billing"), TICKET, using(handler))
    gc.collect()
    assert (len(runs), sum(run() is not None for run in runs)) == (21, 1)


@every_way
@pytest.mark.parametrize(
    "around",
    [lambda x: x, lambda x: x | (lambda n: n), lambda x: RunnableParallel(only=x)],
    ids=["alone", "in a sequence", "in a parallel"],
)
def test_a_fallback_is_after_the_attempt_that_failed(call, around):
    def precise(number):
        raise ConnectionError("down")

    def rough(number):
        return number + 1

    handler = CallbackHandler(agents={"rough": agent(returns=int)})
    call(around(RunnableLambda(precise).with_fallbacks([RunnableLambda(rough)])), 1, using(handler))
    assert handler.verdict.status == "passed"
    assert [each.agent for each in handler.verdict.bystanders] == ["precise"]


@every_way
def test_a_mapped_runnables_items_are_parallel(call):
    handler = CallbackHandler()
    chain = RunnableLambda(lambda n: [*range(n)]) | RunnableLambda(abs).map() | RunnableLambda(sum)
    assert call(chain, 2, using(handler) | {"max_concurrency": 1}) == 1
    assert [step.after for step in handler.run.steps] == [(), (0,), (0,), (1, 2)]
