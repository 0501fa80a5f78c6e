"""`verify` as a gate: on what the tools are asked to do, on unchecked runs and on time."""

import asyncio
import threading
from dataclasses import dataclass
from datetime import date

import pytest
from tests.monitor.verify.test_verify import counts, reason

from culpable import Monitor, Repair, agent
from culpable.testing import ScriptedJudge

MARKS = [{"effects": True}, {"role": "tool"}]
PAID = []


@pytest.fixture(autouse=True)
def _replayable(monkeypatch):
    monkeypatch.setenv("CULPABLE_REPLAYABLE", "1")
    PAID.clear()


def pays_the_price(step):
    return all(call.input["amount"] == 40 for call in step.calls)


def desk(*amounts, mark=MARKS[1], checks=(), answer="Refunded."):
    @agent(**mark)
    def refund(order, amount):
        PAID.append(amount)
        return "paid"

    @agent(checks=checks)
    def settle(order):
        for amount in amounts:
            refund(order, amount)
        return "settled"

    reply = agent(name="reply", checks=[lambda step: bool(step.output)])(lambda _: answer)
    return lambda order: reply(settle(order))


def verified(then, now, **options):
    run = Monitor().run(then, "A1")
    PAID.clear()
    found = Monitor().verify(run, now, **options)
    assert PAID == []
    return found


@pytest.mark.parametrize("mark", MARKS)
@pytest.mark.parametrize(
    ("amounts", "difference"),
    [
        ([999], "refund is now called with amount=999 (was 40)"),
        ([], "refund is no longer called with {'order': 'A1', 'amount': 40}"),
        ([40, 40], "refund is now called once more with {'order': 'A1', 'amount': 40}"),
        ([40, 5], "refund is now also called with {'order': 'A1', 'amount': 5}"),
    ],
)
def test_another_action_fails_the_gate_though_every_check_passes(mark, amounts, difference):
    found = verified(desk(40, mark=mark), desk(*amounts, mark=mark), allow_unchecked=9)
    assert (counts(found), found.passed) == ({"changed": 1}, False)
    assert reason(found) == difference and difference in str(found)


@pytest.mark.parametrize("mark", MARKS)
def test_the_same_actions_in_another_order_or_as_floats_are_no_change(mark):
    assert verified(desk(40, 5, mark=mark), desk(5.0, 40, mark=mark)).passed


def test_todays_checks_see_the_new_arguments():
    found = verified(desk(40), desk(999, checks=[pays_the_price]))
    assert counts(found) == {"newly_broken": 1}
    assert "pays_the_price" in reason(found) and "amount=999 (was 40)" in reason(found)


@pytest.mark.parametrize("mark", MARKS)
def test_a_check_on_the_action_itself_sees_them_too(mark):
    mark = mark | {"checks": [lambda step: step.input["amount"] < 100]}
    assert verified(desk(40, mark=mark), desk(999, mark=mark)).newly_broken == 1


@pytest.mark.parametrize(("amount", "finding"), [(40, "fixed"), (500, "still_failing")])
def test_a_fix_may_change_the_action_that_was_wrong(amount, finding):
    found = verified(desk(999, checks=[pays_the_price]), desk(amount, checks=[pays_the_price]))
    assert counts(found) == {finding: 1} and f"amount={amount} (was 999)" in str(found)


def test_a_fix_to_a_later_step_does_not_excuse_another_payment():
    assert counts(verified(desk(40, answer=""), desk(40))) == {"fixed": 1}
    assert counts(verified(desk(40, answer=""), desk(999))) == {"changed": 1}


def test_a_repair_that_answers_for_an_action_does_not_hide_its_arguments():
    found = verified(desk(40), desk(999), repairs=[Repair.output("refund", "paid")])
    assert counts(found) == {"changed": 1}


def test_a_lookups_old_answer_does_not_prove_that_a_fix_fails():
    def support(spelling):
        search = agent(name="search", role="tool")(lambda word: [word] * (word == "lamp"))
        return lambda text: search(agent(name="spell")(lambda text: spelling)(text))

    monitor = Monitor(outcome=lambda run: bool(run.output))
    found = monitor.verify(monitor.run(support("lmap"), "a lamp"), support("lamp"))
    assert counts(found) == {"changed": 1} and "'lamp' (was 'lmap')" in reason(found)


def test_a_difference_late_in_a_long_text_is_shown():
    def mailing(end):
        send = agent(name="send", effects=True)(lambda text: "sent")
        return lambda order: send("Dear customer. " * 50 + end)

    assert "999 euros" in reason(verified(mailing("40 euros"), mailing("999 euros")))


def test_a_redacted_argument_is_no_change():
    def paying(order):
        return agent(name="pay", role="tool")(lambda order, iban: "paid")(order, "DE0212030000")

    monitor = Monitor(redact=["iban"])
    run = monitor.run(paying, "A1")
    assert counts(monitor.verify(run, paying)) == {"still_good": 1}
    assert counts(Monitor().verify(run, paying)) == {"unchecked": 1}


@pytest.mark.parametrize(("allowed", "passed"), [(0, False), (1, False), (2, True)])
def test_unchecked_runs_fail_the_gate_unless_they_are_allowed(tmp_path, allowed, passed):
    monitor, support = Monitor(record=tmp_path), desk(40)
    runs = [monitor.run(support, order).run for order in ("A1", "A2", "A3")]
    for run in runs[1:]:
        monitor.feedback(run.id, rating=False)
    found = monitor.verify(tmp_path, support, allow_unchecked=allowed)
    assert (counts(found), found.passed) == ({"still_good": 1, "unchecked": 2}, passed)


def test_a_record_that_cannot_be_read_is_unchecked(tmp_path):
    Monitor(record=tmp_path).run(desk(40), "A1")
    with next(tmp_path.rglob("*.jsonl")).open("a") as lines:
        lines.write('{"culpable": 2, "run": \n')
    found = Monitor().verify(tmp_path, desk(40))
    assert (counts(found), found.passed) == ({"still_good": 1, "unchecked": 1}, False)


def test_a_run_past_the_time_limit_is_unchecked_and_takes_no_further_step():
    may_go_on, ended, later = threading.Event(), threading.Event(), []

    def hanging(order):
        try:
            may_go_on.wait(60)
            return agent(name="reply")(later.append)(order)
        finally:
            ended.set()

    found = verified(desk(), hanging, timeout=0.05)
    may_go_on.set()
    assert counts(found) == {"unchecked": 1} and "time limit of 0.05 s" in reason(found)
    assert ended.wait(60) and later == []


def test_the_time_limit_cancels_an_async_run():
    async def hanging(order):
        await asyncio.Event().wait()

    assert "time limit" in reason(verified(desk(), hanging, timeout=0.05))


def test_the_callers_specs_check_steps_and_hold_them_back():
    agents = {"refund": agent(effects=True), "settle": agent(checks=[lambda step: False])}
    found = verified(desk(40, mark={}), desk(40, mark={}), agents=agents)
    assert counts(found) == {"newly_broken": 1}


def test_a_misspelt_action_is_refused_before_anything_runs():
    with pytest.raises(ValueError, match="Did you mean 'refund'"):
        verified(desk(40, mark={}), desk(40, mark={}), agents={"refnud": agent(effects=True)})
    assert PAID == []
    assert "No agent named 'setle'" in str(verified(desk(), desk(), agents={"setle": agent()}))


def test_an_object_that_is_on_record_only_as_json_is_not_a_break():
    @dataclass
    class Order:
        id: str

    reply = agent(name="reply")(lambda order: order.id)
    found = Monitor().verify(Monitor().run(reply, Order("A1")), reply)
    assert counts(found) == {"unchecked": 1} and "annotate the parameter" in reason(found)


@pytest.mark.parametrize("joins", [True, False])
def test_a_streamed_answer_is_the_same_wherever_its_chunks_are_cut(joins):
    def streaming(*chunks):
        @agent
        def answer(question):
            yield from chunks

        return answer

    with Monitor().start("answer", "When?") as result:
        chunks = list(streaming("At ", "nine.")("When?"))
        if joins:
            result.output = "".join(chunks)
    assert Monitor().verify(result, streaming("At ni", "ne.")).still_good == 1
    assert Monitor().verify(result, streaming("At ", "ten.")).unchecked == 1


def test_a_result_that_differs_in_a_field_named_like_metadata_has_changed():
    def booking(minutes):
        call = {"id": "c1", "name": "book", "args": {"duration": minutes}}
        return agent(name="plan")(lambda text: {"role": "assistant", "tool_calls": [call]})

    assert verified(booking(30), booking(300)).unchecked == 1


@pytest.mark.parametrize(
    ("review", "finding"),
    [(None, "unchecked"), ({}, "fixed"), ({"reply": "It is curt."}, "still_failing")],
)
def test_a_mistake_that_a_judge_found_is_fixed_only_if_one_reads_the_run(review, finding):
    run = Monitor(judge=ScriptedJudge(review={"reply": "It is curt."})).run(desk(40), "A1")
    judge = None if review is None else ScriptedJudge(review=review)
    assert counts(Monitor(judge=judge).verify(run, desk(40))) == {finding: 1}


async def test_a_crash_is_a_break_only_if_the_argument_could_be_built_again():
    async def bare(day):
        return day.isoformat()

    async def annotated(day: date):
        return day.no_such_field

    run = await Monitor().arun(bare, date(2027, 1, 2))
    found = await Monitor().averify(run, bare)
    assert counts(found) == {"unchecked": 1} and "was a date" in reason(found)
    assert (await Monitor().averify(run, annotated)).newly_broken == 1
