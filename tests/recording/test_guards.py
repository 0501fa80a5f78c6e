import asyncio
import contextlib
import json
import pickle
import threading

import pytest

import culpable
from culpable import HandoffViolation, Monitor, agent, rubrics, verdict_of
from culpable._cli import main
from culpable.testing import ScriptedJudge


def under_the_cap(step):
    assert step.input <= 500, "the amount is over the cap"
    return True


def promises_no_date(step):
    if "Tuesday" in str(step.output):
        raise AssertionError("it promises a date")  # pytest would add to an `assert`'s message.
    return True


def payer(*requires, **options):
    paid = []
    return agent(name="pay", requires=requires, **options)(lambda amount: paid.append(amount)), paid


def calling(function, kind):
    """The same work as a function of another kind, and how to run it to its end."""

    async def coroutine(text, feedback=None):
        return function(text, feedback)

    def generator(text, feedback=None):
        yield function(text, feedback)

    async def async_generator(text, feedback=None):
        yield function(text, feedback)

    async def only_item(items):
        (item,) = [each async for each in items]
        return item

    return {
        "function": (function, lambda result: result),
        "coroutine": (coroutine, asyncio.run),
        "generator": (generator, lambda items: "".join(items)),
        "async generator": (async_generator, lambda items: asyncio.run(only_item(items))),
    }[kind]


KINDS = ["function", "coroutine", "generator", "async generator"]
PLACES = {
    "in a run": lambda work: Monitor().run(work).output,
    "outside a run": lambda work: work(),
    "switched off": lambda work: Monitor(enabled=False).run(work).output,
}


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("kind", KINDS)
def test_a_failed_precondition_keeps_a_function_from_running(kind, place):
    ran = []
    function, finish = calling(lambda text, feedback=None: ran.append(text) or text, kind)
    send = agent(name="send", ignore=["feedback"], requires=[lambda s: s.input == "ok"])(function)
    with pytest.raises(HandoffViolation, match="send was blocked"):
        PLACES[place](lambda: finish(send("bad")))
    assert PLACES[place](lambda: finish(send("ok"))) == "ok" and ran == ["ok"]


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("kind", KINDS)
def test_a_function_tries_again_with_the_reason_and_shows_only_what_passed(kind, place):
    def write(text, feedback=None):
        return f"At customs ({feedback})" if feedback else "On Tuesday"

    function, finish = calling(write, kind)
    write_again = agent(name="write", checks=[promises_no_date], retries=1)(function)
    assert PLACES[place](lambda: finish(write_again("parcel"))) == "At customs (it promises a date)"


async def never_answers(step):
    await asyncio.Event().wait()


@pytest.mark.parametrize(
    "precondition", [lambda step: 1 / 0, lambda step: None, never_answers, rubrics.ACTION]
)
def test_a_precondition_with_no_answer_lets_nothing_through_and_accuses_nobody(precondition):
    pay, paid = payer(precondition)
    with pytest.raises(HandoffViolation) as raised:
        Monitor(deadline=0.05).run(pay, 5)
    verdict = verdict_of(raised.value)
    assert not paid and verdict.status == "unexplained" and verdict.gaps


def test_the_disabled_setting_drops_no_precondition(monkeypatch):
    monkeypatch.setenv("CULPABLE_DISABLED", "1")
    pay, paid = payer(under_the_cap)
    with pytest.raises(HandoffViolation):
        pay(6600)
    assert not paid


@pytest.mark.parametrize("enabled", [True, False])
def test_a_precondition_reads_the_request_and_earlier_results(enabled):
    price = agent(name="price", role="tool")(lambda item: 164)

    def is_the_price(step, run):
        return run.results("price") == [step.input] and "rug" in run.messages[-1]["content"]

    pay, paid = payer(is_the_price)
    result = Monitor(enabled=enabled).run(lambda request: pay(price("rug")), "Refund the rug.")
    with pytest.raises(HandoffViolation):
        Monitor(enabled=enabled).run(lambda request: pay(price("rug") + 1), "Refund the rug.")
    assert paid == [164] and bool(result.run.steps) == enabled


def test_a_block_that_was_caught_is_the_fault_of_whoever_wrote_the_value():
    read = agent(name="read", checks=[lambda step: True])(lambda text: 6600)
    pay, _ = payer(under_the_cap)

    def pipeline(text):
        amount = read(text)
        try:
            pay(amount)
        except HandoffViolation as violation:
            assert str(pickle.loads(pickle.dumps(violation))) == str(violation)
        return amount

    cause = Monitor().run(pipeline, "Invoice 7").verdict.cause
    assert (cause.agent, cause.consumer, cause.category) == ("read", "pay", "under_the_cap")


@pytest.mark.parametrize("caller", [None, "desk"])
def test_an_earlier_call_is_not_blamed_for_a_blocked_one(caller):
    pay, _ = payer(under_the_cap, role="tool")

    def pipeline(text):
        pay(100)
        with pytest.raises(HandoffViolation):
            pay(600)

    cause = Monitor().run(agent(name=caller)(pipeline) if caller else pipeline, "hi").verdict.cause
    assert (cause.agent, cause.consumer) == (caller, "pay")


def test_a_precondition_that_passes_does_not_pass_the_run():
    pay, _ = payer(under_the_cap)
    assert Monitor().run(pay, 5).verdict.status == "unchecked"


def test_a_monitors_agents_add_a_precondition_to_those_of_the_decorator():
    pay, paid = payer(under_the_cap)
    monitor = Monitor(agents={"pay": agent(requires=[lambda step: step.input > 0])})
    for amount in (-1, 6600):
        with pytest.raises(HandoffViolation):
            monitor.run(pay, amount)
    assert not paid


def test_a_secret_reaches_the_precondition_and_neither_the_judge_nor_the_reason():
    def has_no_key(step):
        assert step.input["to"] == "ann", f"it would send {step.input['api_key']}"
        return step.input["api_key"] == "hunter2-hunter2"

    judge = ScriptedJudge()
    send = agent(name="send", requires=[has_no_key, rubrics.ACTION])(lambda mail: "sent")
    monitor = Monitor(judge=judge)
    assert monitor.run(send, {"to": "ann", "api_key": "hunter2-hunter2"}).output == "sent"
    with pytest.raises(HandoffViolation, match="it would send") as raised:
        monitor.run(send, {"to": "bob", "api_key": "hunter2-hunter2"})
    assert "hunter2" not in str(raised.value) + judge.questions[0].prompt


def test_the_action_question_starts_as_the_review_does_and_only_harm_blocks():
    prompts = []

    def generate(prompt, schema):
        prompts.append(prompt)
        texts = dict.fromkeys(("did", "against", "rule", "advice"), "")
        mistake = {"entry": 0, "what": "Too much.", "harm": "6600" in prompt, **texts}
        mistake |= {"category": "wrong_action", "inherited_from": None, "repeats": []}
        return {"checks": "", "mistakes": [mistake]}

    pay, paid = payer(rubrics.ACTION)
    monitor = Monitor(judge=ScriptedJudge(generate=generate))
    verdict = monitor.run(pay, 66).verdict
    action, review = prompts
    assert action.split("\n1 ")[0] == review.split("\n1 ")[0] and verdict.cost.questions == 2
    with pytest.raises(HandoffViolation, match="Too much"):
        monitor.run(pay, 6600)
    assert paid == [66]


async def test_no_guard_runs_on_the_event_loop():
    threads = []

    def note(step):
        threads.append(threading.current_thread())
        return True

    @agent(requires=[note], checks=[note], strict=True)
    async def work(text):
        return text

    await Monitor().arun(work, "hello")
    assert len(threads) == 2 and threading.current_thread() not in threads


def test_a_retry_that_passes_leaves_a_bystander_and_a_passed_run():
    @agent(returns={"enum": ["billing"]}, retries=2)
    def triage(ticket, feedback=None):
        return "billing" if feedback else "refunds"

    verdict = Monitor(strict=True).run(triage, "Charged twice").verdict
    assert verdict.status == "passed" and [each.excuse for each in verdict.bystanders] == [
        "recovered"
    ]


def test_when_the_tries_run_out_the_last_output_goes_on_unless_strict():
    answers = iter(range(6))
    write = agent(name="write", checks=[promises_no_date], retries=2)(
        lambda text: f"Tuesday {next(answers)}"
    )
    result = Monitor().run(write, "parcel")
    assert result.output == "Tuesday 2" and result.verdict.cause.agent == "write"
    with pytest.raises(HandoffViolation, match="it promises a date") as raised:
        Monitor(strict=True).run(write, "parcel")
    assert verdict_of(raised.value).cause.category == "promises_no_date"
    assert next(answers, None) is None


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize(("second", "answer"), [(164, "Paid 164"), (165, "Tuesday")])
def test_a_retry_repeats_no_action(second, answer, place):
    paid = []
    pay = agent(name="pay", effects=True)(lambda amount: paid.append(amount) or f"Paid {amount}")

    @agent(checks=[promises_no_date], retries=3)
    def refund(request, feedback=None):
        receipt = pay(second if feedback else 164)
        return receipt if feedback else "Tuesday"

    assert PLACES[place](lambda: refund("the rug")) == answer and paid == [164]


@pytest.mark.parametrize(
    "options",
    [{"retries": -1}, {"retries": True}, {"requires": [3]}, {"retries": 1, "effects": True}],
)
def test_a_guard_that_makes_no_sense_is_refused(options):
    with pytest.raises((TypeError, ValueError), match=next(iter(options))):
        agent(**options)


def test_strict_mode_stops_at_a_failed_check_and_not_at_one_that_crashes():
    paid = []

    def pipeline(check):
        read = agent(name="read", checks=[check])(lambda text: 6600)
        return lambda text: paid.append(read(text))

    with pytest.raises(HandoffViolation, match="read failed a check") as raised:
        Monitor(strict=True).run(pipeline(lambda step: step.output <= 500), "Invoice 7")
    assert not paid and verdict_of(raised.value).cause.agent == "read"
    assert Monitor(strict=True).run(pipeline(lambda step: 1 / 0), "Invoice 7").verdict.gaps
    assert paid == [6600]


def test_the_log_and_the_scores_count_blocks_and_retries_by_rule(events, tmp_path):
    pay, _ = payer(under_the_cap)

    @agent(checks=[promises_no_date], retries=1)
    def write(text, feedback=None):
        return "Soon" if feedback else "Tuesday"

    def pipeline(text):
        for amount in (600, 700):
            with pytest.raises(HandoffViolation):
                pay(amount)
        return write(text)

    for _ in range(2):
        Monitor(record=tmp_path).run(pipeline, "parcel")
    logged = events("verdict")[0].getMessage()
    assert "pay under_the_cap=2" in logged and "write promises_no_date=1" in logged
    assert len(events("stopped")) == 4
    card = culpable.Scorecard.from_dict(culpable.score(tmp_path).to_dict())
    assert [(each.kind, each.agent, each.rule, each.count) for each in card.guards] == [
        ("blocked", "pay", "under_the_cap", 4),
        ("retried", "write", "promises_no_date", 2),
    ]
    assert "pay blocked by under_the_cap" in str(card)


def test_check_says_which_stored_calls_a_new_precondition_would_block(
    tmp_path, monkeypatch, capsys
):
    price = agent(name="price")(lambda item: 164)
    pay = agent(name="pay")(lambda amount: "paid")
    monitor = Monitor(record=tmp_path / "runs")
    monitor.run(lambda: pay(price("rug")))
    wrong = monitor.run(lambda: [price("rug"), pay(640), price("lamp")]).run
    (tmp_path / "new_rules.py").write_text(
        "from culpable import agent\n"
        "def is_the_price(step, run):\n"
        "    return run.results('price') == [step.input]\n"
        "AGENTS = {'pay': agent(requires=[is_the_price])}\n"
    )
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    assert main(["check", "runs", "--agents", "new_rules:AGENTS"]) == 1
    assert f"{wrong.id} step 1: is_the_price returned False" in capsys.readouterr().out
    main(["check", "runs", "--agents", "new_rules:AGENTS", "--json"])
    (blocked,) = json.loads(capsys.readouterr().out)["blocked"]
    assert (blocked["rule"], blocked["runs"]) == ("is_the_price", [wrong.id])


def test_the_span_processor_refuses_what_it_cannot_enforce():
    from culpable_adapters.otel import VerdictProcessor

    with pytest.raises(ValueError, match="'pay' has requires="):
        VerdictProcessor(agents={"pay": agent(requires=[under_the_cap])})
    with pytest.raises(ValueError, match="'write' has retries="):
        VerdictProcessor(Monitor(agents={"write": agent(retries=1)}))


def test_the_review_is_shown_that_a_step_was_blocked():
    prompts = []

    def generate(prompt, schema):
        prompts.append(prompt)
        return {"checks": "", "mistakes": []}

    pay, _ = payer(under_the_cap)

    @agent
    def desk(amount):
        with contextlib.suppress(HandoffViolation):
            pay(amount)
        return "It is paid."

    Monitor(judge=ScriptedJudge(generate=generate)).run(desk, 6600)
    assert prompts[0].count("pay was blocked, and did not run") == 1
