import asyncio
import contextlib
import gc
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle
from typing import Annotated, TypedDict

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph

from culpable import Monitor, Repair, Run, agent, read
from culpable.testing import ScriptedJudge
from culpable_adapters.langgraph import watch

FINDINGS = ("fixed", "still_failing", "newly_broken", "still_good", "unchecked", "changed")


@pytest.fixture(autouse=True)
def _replayable(monkeypatch):
    monkeypatch.setenv("CULPABLE_REPLAYABLE", "1")


def counts(found):
    return {name: count for name in FINDINGS if (count := getattr(found, name))}


def reason(found):
    (cause,) = found.causes
    return cause.runs[0].reason


def has_pages(step):
    return bool(step.output)


def shop(stock, checks=(has_pages,), **options):
    search = agent(name="search", checks=checks, **options)(lambda word: [word] * (word in stock))

    def support(word):
        return f"Found: {search(word)}"

    return support


def recorded(pipeline, *inputs, **options):
    verdicts = []
    for each in inputs:
        with contextlib.suppress(Exception):
            Monitor(on_verdict=verdicts.append, **options).run(pipeline, each)
    return verdicts


def test_each_run_is_counted_under_what_became_of_it(tmp_path, events):
    recorded(shop("ab"), *"abcde", record=tmp_path)
    told, logged = [], len(events("verdict"))
    found = Monitor(record=tmp_path, on_verdict=told.append).verify(tmp_path, shop("ac"))
    assert counts(found) == {"fixed": 1, "still_failing": 2, "newly_broken": 1, "still_good": 1}
    assert [(c.finding, c.cause, [run.input for run in c.runs]) for c in found.causes] == [
        ("newly_broken", "search: has_pages", ["'b'"]),
        ("still_failing", "search: has_pages", ["'d'", "'e'"]),
        ("fixed", "search: has_pages", ["'c'"]),
    ]
    assert {each.fingerprint for each in found.causes} == {events("verdict")[-1].fingerprint}
    assert not found and Monitor().verify(read(tmp_path), shop("abcde"))
    assert (told, len(events("verdict")), len(list(read(tmp_path)))) == ([], logged, 5)


def test_a_run_that_now_fails_in_another_way_is_listed_under_todays_cause():
    crashes = agent(name="search")(lambda word: 1 / 0)
    (cause,) = Monitor().verify(recorded(shop(""), "a"), crashes).causes
    assert (cause.finding, cause.cause) == ("still_failing", "search: ZeroDivisionError")


def test_a_crash_is_fixed_with_no_check_and_an_unchanged_run_stays_good():
    runs = recorded(agent(name="share")(lambda n: 6 // n), 0, 2, 4)
    found = Monitor().verify(runs, agent(name="share")(lambda n: round(6 / (n or 1))))
    assert counts(found) == {"fixed": 1, "still_good": 1, "unchecked": 1}
    assert "it has changed, and nothing" in found.causes[0].runs[0].reason


def test_unchanged_runs_do_not_make_up_for_those_that_could_not_be_checked():
    runs = recorded(shop("a", []), "a", "b")
    assert Monitor().verify(runs, shop("a", [])).passed
    found = Monitor().verify(runs, shop("ab", []))
    assert (counts(found), found.passed) == ({"still_good": 1, "unchecked": 1}, False)


def is_list(step):
    return True


def finds_some(step):
    return bool(step.output)


@pytest.mark.parametrize(
    ("checks", "finding"),
    [
        ([], "unchecked"),
        ([is_list], "unchecked"),
        ([is_list, lambda step: None], "unchecked"),
        ([is_list, finds_some], "fixed"),
    ],
    ids=["none", "dropped", "without an answer", "renamed"],
)
def test_dropping_the_check_fixes_nothing(checks, finding):
    runs = recorded(shop("", [has_pages, is_list]), "a")
    found = Monitor().verify(runs, shop("a", checks))
    assert (counts(found), found.passed) == ({finding: 1}, finding == "fixed")


def test_dropping_a_contract_or_the_outcome_fixes_nothing():
    loose = shop("", [is_list])
    assert Monitor().verify(recorded(shop("", [is_list], returns=int), "a"), loose).unchecked == 1
    runs = recorded(loose, "a", outcome=lambda run: False)
    assert "must have an outcome check" in reason(Monitor().verify(runs, loose))


def names_it(run):
    return f"'{run.input}'" in run.output


@pytest.fixture(params=["It found nothing.", None], ids=["a comment", "only a rating"])
def complaint(request, tmp_path):
    (verdict,) = recorded(shop("", [is_list]), "a", record=tmp_path)
    return Monitor(record=tmp_path).feedback(verdict.run_id, rating=0, comment=request.param)


@pytest.mark.parametrize(
    ("options", "before", "after"),
    [
        ({}, "unchecked", "unchecked"),
        ({"outcome": lambda run: True}, "unchecked", "unchecked"),
        ({"judge": ScriptedJudge()}, "unchecked", "unchecked"),
        ({"judge": ScriptedJudge({"outcome": OSError("down")})}, "unchecked", "unchecked"),
        ({"outcome": names_it}, "still_failing", "fixed"),
        ({"judge": ScriptedJudge(lambda asked: "'a'" in asked.output)}, "still_failing", "fixed"),
    ],
    ids=["nothing", "a blind outcome", "a blind judge", "a dead judge", "an outcome", "a judge"],
)
def test_a_complaint_is_fixed_only_by_a_standard_that_sees_it(complaint, options, before, after):
    assert counts(Monitor(**options).verify(complaint, shop("", [is_list]))) == {before: 1}
    assert counts(Monitor(**options).verify(complaint, shop("a", [is_list]))) == {after: 1}


@pytest.mark.parametrize("by", ["outcome", "check"])
def test_a_failure_that_nothing_saw_at_the_time_is_not_newly_broken(by):
    runs = recorded(shop("ab", []), *"abcd")
    monitor = Monitor(outcome=names_it if by == "outcome" else None)
    found = monitor.verify(runs, shop("ac", [has_pages] * (by == "check")))
    assert counts(found) == {"fixed": 1, "still_failing": 1, "newly_broken": 1, "still_good": 1}


@pytest.mark.parametrize(
    ("then", "finding"), [("Return it in 90 days.", "still_failing"), ("30 days.", "newly_broken")]
)
@pytest.mark.parametrize("rubric", [None, "It gives the policy's number of days."])
def test_a_run_that_no_judge_had_read_is_newly_broken_only_if_it_was_right(then, finding, rubric):
    def review(prompt, schema):
        mistakes = {"reply": "It says 90 days."} if "90 days" in prompt else {}
        return ScriptedJudge(review=mistakes).generate(prompt, schema)

    def reply(text):
        return agent(name="reply", rubric=rubric)(lambda question: text)

    judge = ScriptedJudge(
        lambda asked: "90" not in asked.output, generate=None if rubric else review
    )
    unread = Monitor().run(reply(then), "The policy says 30 days. How long do I have?")
    found = Monitor(judge=judge).verify(unread, reply("You have 90 days."))
    assert counts(found) == {finding: 1}


def test_a_monitors_specs_check_and_hold_back_todays_steps():
    sent = []
    send, search = agent(name="send")(sent.append), shop("a", [])
    runs = recorded(search, "a", "b")
    monitor = Monitor(agents={"search": agent(checks=[has_pages]), "send": agent(effects=True)})
    assert counts(monitor.verify(runs, search)) == {"still_failing": 1, "still_good": 1}
    assert monitor.verify(runs, lambda word: send(search(word))).unchecked == 2 and not sent


def test_an_action_that_the_failed_run_never_reached_needs_an_answer():
    sent = []
    send = agent(name="send", effects=True)(lambda text: sent.append(text))
    runs = recorded(lambda n: send(agent(name="share")(lambda n: 6 // n)(n)), 0)

    def today(n):
        return send(agent(name="share")(lambda n: 6 // (n or 1))(n))

    found = Monitor().verify(runs, today)
    assert counts(found) == {"unchecked": 1} and "Repair.output('send', ...)" in str(found)
    assert Monitor().verify(runs, today, repairs=[Repair.output("send", "sent")]).fixed == 1
    assert sent == []


def test_a_result_that_only_repeats_an_action_proves_nothing():
    refund = agent(name="refund", effects=True)(lambda amount: f"Refunded {amount} euros")

    def paying(amount):
        return lambda order: refund(agent(name="price")(lambda order: amount)(order))

    monitor = Monitor(outcome=lambda run: "30 euros" in run.output)
    run = monitor.run(paying(30), "A1")
    assert counts(monitor.verify(run, paying(30))) == {"still_good": 1}
    found = monitor.verify(run, paying(3000))
    assert counts(found) == {"changed": 1} and "refund is now called with 3000 (was 30)" in str(
        found
    )


def test_a_tool_that_was_held_back_is_neither_fixed_nor_still_failing():
    def rates(work, **options):
        return agent(name="rates", role="tool", **options)(work)

    runs = recorded(rates(lambda name: 1 / 0), "EUR")
    assert "held back, rates" in reason(Monitor().verify(runs, rates(lambda name: 1.08)))
    assert Monitor().verify(runs, rates(lambda name: 1.08, effects=False)).fixed == 1


def test_an_action_that_escapes_to_a_thread_ends_all_further_runs():
    sent = []
    send, search = agent(name="escaping", effects=True)(lambda text: sent.append(text)), shop("ab")
    runs = recorded(search, "a", "b")

    def today(word):
        with ThreadPoolExecutor() as pool:
            pool.submit(send, word).result()
        return search(word)

    found = Monitor().verify(runs, today, repeats=3)
    assert (counts(found), sent) == ({"unchecked": 2}, ["a"]) and "really ran" in reason(found)


def test_what_cannot_be_run_again_is_unchecked():
    with Monitor().start("support") as bare:
        shop("a")("a")
    runs = {
        "not on record": bare,
        "was redacted": Monitor().run(shop([]), {"api_key": "sk-0123456789"}),
        "another pipeline's": Monitor().run(agent(name="translate")(lambda text: text), "a"),
        "was paused": Run(id="p", input="a", ending="paused"),
    }
    for why, run in runs.items():
        found = Monitor().verify(run, shop("a"))
        assert counts(found) == {"unchecked": 1} and why in reason(found) and not found.passed


def test_code_that_varies_must_pass_every_repeat():
    runs, luck = recorded(shop(""), "a"), cycle([["a"], ["a"], []])
    flaky = agent(name="search", checks=[has_pages])(lambda word: next(luck))
    found = Monitor().verify(runs, flaky, repeats=3)
    assert found.still_failing == 1 and reason(found).startswith("in 1 of 3 repeats")
    assert Monitor().verify(runs, flaky).fixed == 1


def test_progress_gives_the_total_before_anything_runs():
    log, runs = [], recorded(shop("ab"), *"abc")
    search = agent(name="search", checks=[has_pages])(lambda word: log.append(word) or [word])
    Monitor().verify(runs, search, limit=2, on_progress=lambda *told: log.append(told))
    assert log == [(0, 2), "a", (1, 2), "b", (2, 2)]


def test_runs_are_made_side_by_side():
    barrier = threading.Barrier(3, timeout=30)
    search = agent(name="search", checks=[has_pages])(lambda word: [barrier.wait()])
    assert Monitor().verify(recorded(shop(""), *"abcdef"), search, concurrency=3).fixed == 6


async def test_an_async_pipeline_runs_on_the_callers_loop():
    loop, runs = asyncio.get_running_loop(), recorded(shop(""), *"ab")

    @agent(checks=[has_pages])
    async def search(word):
        return [word] * (asyncio.get_running_loop() is loop)

    assert (await Monitor().averify(runs, search, concurrency=2)).fixed == 2


def test_no_run_is_kept_once_it_is_counted():
    alive, most = weakref.WeakValueDictionary(), []

    def runs():
        for number in range(30):
            alive[number] = run = Monitor().run(shop(""), str(number)).run
            yield run
        gc.collect()
        most.append(len(alive))

    found = Monitor().verify(runs(), shop(""))
    assert (found.still_failing, len(found.causes[0].runs)) == (30, 20) and most[0] <= 3


def test_an_exit_in_the_pipeline_ends_it():
    calls = []

    def leave(word):
        calls.append(word)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        Monitor().verify(recorded(shop(""), *"ab"), leave)
    assert calls == ["a"] and Monitor().verify(recorded(shop(""), "a"), shop("a"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"repeats": 0}, "repeats must be"),
        ({"limit": -1}, "limit must be"),
        ({"concurrency": 1.5}, "concurrency must be"),
        ({"repairs": [Repair.remove(0)]}, "not a step's index"),
        ({"repairs": [Repair.remove("serch")]}, "Did you mean 'search'"),
    ],
)
def test_a_wrong_argument_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        Monitor().verify(recorded(shop(""), "a"), shop("a"), **options)


def test_a_later_turn_of_a_thread_begins_with_its_history_and_leaves_the_thread_alone():
    class Chat(TypedDict):
        said: Annotated[list, lambda old, new: old + new]
        reply: str

    saver, config = InMemorySaver(), {"configurable": {"thread_id": "t"}}
    monitor = Monitor(outcome=lambda run: run.output["reply"] == "lamp")

    def chat(at):
        graph = StateGraph(Chat).add_node("recall", lambda state: {"reply": state["said"][at]})
        return watch(graph.add_edge(START, "recall").compile(saver), monitor)

    turns = [chat(-1).invoke({"said": [text]}, config) for text in ("lamp", "what was it?")]
    assert counts(monitor.verify(turns, chat(0))) == {"fixed": 1, "still_good": 1}
    assert chat(0).get_state(config).values["reply"] == "what was it?"


@pytest.mark.parametrize("called", [lambda app: app, lambda app: lambda state: app.invoke(state)])
def test_a_graphs_failure_reaches_its_result_as_it_does_outside_a_replay(called):
    class Ticket(TypedDict, total=False):
        word: str
        pages: list
        mood: str
        reply: str

    graph = StateGraph(Ticket).add_sequence(
        [
            ("search", lambda state: {"pages": [state["word"]] * (state["word"] == "lamp")}),
            ("draft", lambda state: {"reply": f"See {state['pages']}"}),
            ("guess", lambda state: {"mood": ""}),
        ]
    )
    agents = {
        "search": agent(checks=[lambda step: bool(step.output["pages"])]),
        "guess": agent(checks=[lambda step: bool(step.output["mood"])]),
    }
    app = watch(graph.add_edge(START, "search").compile(), output="reply", agents=agents)
    runs = [app.invoke({"word": word}) for word in ("lamp", "sofa")]
    found = Monitor().verify(runs, called(app))
    assert counts(found) == {"still_failing": 1, "still_good": 1}
    assert found.causes[0].cause.startswith("search")


@pytest.mark.parametrize("effects", [None, True])
def test_a_tool_that_only_spans_have_seen_is_never_run_again(tmp_path, effects):
    from opentelemetry.sdk.trace import TracerProvider

    from culpable_adapters.otel import VerdictProcessor

    booked, provider = [], TracerProvider()
    agents = {"reserve_slot": agent(effects=effects)}
    monitor = Monitor(record=tmp_path, agents=agents, outcome=lambda run: False)
    provider.add_span_processor(VerdictProcessor(monitor))

    def desk():
        booked.append("Monday")
        call = {"gen_ai.tool.name": "reserve_slot", "gen_ai.tool.call.result": "done"}
        provider.get_tracer("desk").start_span("execute_tool reserve_slot", attributes=call).end()

    desk()
    provider.force_flush()
    found = monitor.verify(tmp_path, desk)
    assert found.unchecked == 1 and "cannot be held back" in str(found)
    (run,) = read(tmp_path)
    replayed = monitor.diagnose(run, replay=desk, repairs=[Repair.output("reserve_slot", "no")])
    assert "cannot be held back" in str(replayed.gaps)
    assert booked == ["Monday"]


def test_a_contract_written_after_a_complaint_proves_its_fix(tmp_path):
    def labelling(label):
        return agent(name="classify")(lambda text: label)

    recorder = Monitor(record=tmp_path)
    recorder.feedback(recorder.run(labelling("Billing."), "Refund me").run.id, rating=False)
    assert recorder.verify(tmp_path, labelling("billing")).unchecked == 1
    held = Monitor(agents={"classify": agent(returns={"enum": ["billing", "technical"]})})
    assert held.verify(tmp_path, labelling("billing")).fixed == 1
    assert held.verify(tmp_path, labelling("Billing.")).still_failing == 1
    blind = Monitor(agents={"classify": agent(returns=str)})
    assert blind.verify(tmp_path, labelling("billing")).unchecked == 1


def test_a_fresh_id_of_a_tool_call_is_no_change(tmp_path):
    def asking(call_id, city):
        call = {"id": call_id, "name": "weather", "args": {"city": city}}
        return agent(name="ask")(lambda text: [{"role": "assistant", "tool_calls": [call]}])

    Monitor(record=tmp_path).run(asking("call_1", "Oslo"), "Is it cold?")
    assert Monitor().verify(tmp_path, asking("call_2", "Oslo")).still_good == 1
    assert Monitor().verify(tmp_path, asking("call_2", "Rome")).unchecked == 1
