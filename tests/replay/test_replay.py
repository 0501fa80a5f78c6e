import asyncio
import itertools
from dataclasses import make_dataclass

import pytest
from pydantic import BaseModel
from tests.replay.refunds import CURRENT, STALE, desk, gaps_of, ranks_current_first, says_30_days

from culpable import Monitor, Repair, Signal, agent, read, verdict_of

MEND = Repair.output("retrieve", [CURRENT, STALE])
NEVER = {"checks": [lambda step: False]}


def replayed(pipeline, *repairs, outcome=says_30_days, **options):
    monitor = Monitor(outcome=outcome)
    run = monitor.run(pipeline, "Can I return this?").run
    return monitor.diagnose(run, replay=pipeline, repairs=repairs, **options)


def test_a_repair_that_mends_the_run_names_a_step_that_no_check_accused():
    verdict = replayed(desk()[0], MEND)
    assert (verdict.cause.agent, verdict.cause.basis) == ("retrieve", "replayed")
    assert "3 of 3 replays with it and 0 of 1 without" in verdict.cause.reason
    assert not verdict.gaps


def test_a_culprit_is_told_from_a_bystander_with_a_higher_share_of_suspicion():
    support, _ = desk(
        analytics={"role": "synthesizer", **NEVER}, retrieve={"checks": [ranks_current_first]}
    )
    before = Monitor(outcome=says_30_days).run(support, "Can I return this?").verdict
    shares = {each.agent: each.share for each in before.suspects}
    assert [each.agent for each in (before.cause, *before.secondary)] == ["retrieve", "analytics"]
    assert shares["analytics"] > shares["retrieve"]

    verdict = replayed(support, Repair.output("analytics", {"words": 4}), MEND)
    assert (verdict.cause.agent, verdict.cause.basis) == ("retrieve", "replayed")
    assert verdict.cause.category == "ranks_current_first"
    assert "mends the run" in verdict.cause.note
    (bystander,) = verdict.bystanders
    assert bystander.agent == "analytics"
    assert "does not mend the run" in bystander.note


def test_a_repair_that_does_not_mend_clears_nobody_unless_another_did():
    verdict = replayed(desk(analytics=NEVER)[0], Repair.output("analytics", {"words": 4}))
    assert (verdict.cause.agent, verdict.cause.basis) == ("analytics", "observed")


def test_an_innocent_last_step_is_not_blamed_although_repairing_it_mends_the_run():
    answer = Repair.output("sign", "You have 30 days. Kind regards.")
    assert "30 days" in answer.value
    verdict = replayed(desk()[0], answer)
    assert verdict.status == "unexplained"
    assert "would mend any run" in gaps_of(verdict)

    support, _ = desk(retrieve={"checks": [ranks_current_first]})
    verdict = replayed(support, answer, Repair.output("retrieve", []), Repair.output(2, [STALE]))
    assert (verdict.cause.agent, verdict.secondary, verdict.bystanders) == ("retrieve", (), ())


@pytest.mark.parametrize("wrap", [lambda text: text, lambda text: {"reply": text, "ok": True}])
def test_the_writer_of_the_result_is_found_behind_a_step_that_only_passes_it_on(wrap):
    draft = agent(name="draft")(lambda ticket: "You have 90 days.")
    approve = agent(name="approve")(wrap)
    verdict = replayed(lambda ticket: approve(draft(ticket)), Repair.output("draft", "30 days"))
    assert verdict.status == "unexplained"
    assert "would mend any run" in gaps_of(verdict)


def test_a_later_confirmed_step_does_not_displace_an_earlier_nominee():
    support, _ = desk(retrieve={"checks": [ranks_current_first]})
    verdict = replayed(support, Repair.output("draft", "You have 30 days."))
    assert verdict.cause.agent == "retrieve"
    assert [(each.agent, each.basis) for each in verdict.secondary] == [("draft", "replayed")]


def test_a_control_that_does_not_reproduce_the_failure_is_a_gap():
    outages = iter([True])
    retrieve = agent(name="retrieve")(lambda ticket: [CURRENT])
    draft = agent(name="draft")(lambda pages: f"{pages[0]['days']} days" if pages else "No idea")

    def support(ticket):
        pages = retrieve(ticket)
        return draft([] if next(outages, False) else pages)

    verdict = replayed(support, MEND)
    assert verdict.status == "unexplained"
    assert [gap.name for gap in verdict.gaps if "did not reproduce" in gap.reason] == ["control"]


def test_a_repair_gets_no_credit_for_a_later_step_that_only_needed_a_second_try():
    slips = iter(["You have a while."])
    retrieve = agent(name="retrieve")(lambda ticket: [CURRENT])
    draft = agent(name="draft")(lambda pages: next(slips, "You have 30 days."))
    verdict = replayed(lambda ticket: draft(retrieve(ticket)), MEND)
    assert verdict.status == "unexplained"
    assert "5 of 5 replays with it and 5 of 5 without" in gaps_of(verdict)


@pytest.mark.parametrize(
    ("luck", "counts", "status"),
    [
        ([1, 1, 0, 1, 1], "4 of 5 replays with it and 0 of 5 without (+80%)", "attributed"),
        ([0, 1, 0, 0, 0], "1 of 5 replays with it and 0 of 5 without (+20%)", "unexplained"),
    ],
)
def test_steps_that_vary_are_replayed_several_times(luck, counts, status):
    draws = itertools.cycle(luck)
    retrieve = agent(name="retrieve")(lambda ticket: [STALE])

    @agent
    def draft(pages):
        return "30 days" if pages[0] == CURRENT and next(draws) else "90 days"

    verdict = replayed(lambda ticket: draft(retrieve(ticket)), MEND)
    assert verdict.status == status
    assert counts in str(verdict)


def test_steps_whose_input_is_unchanged_do_not_run_again():
    support, calls = desk()
    replayed(support, MEND)
    assert (calls["classify"], calls["analytics"], calls["retrieve"]) == (1, 1, 1)
    assert calls["draft"] > 1


def test_the_budget_bounds_the_replays_and_running_out_is_a_gap():
    support, _ = desk()
    plays = []
    verdict = replayed(lambda ticket: plays.append(1) or support(ticket), MEND, budget=2)
    assert len(plays) == 1 + 2
    assert verdict.status == "unexplained"
    assert "budget of 2 replays is spent" in gaps_of(verdict)


def test_two_faults_that_must_both_be_repaired_are_named_together():
    noise = agent(name="noise", **NEVER)(lambda order: "-")
    price = agent(name="price")(lambda order: 90)
    tax = agent(name="tax")(lambda order: 0)
    total = agent(name="total")(lambda price, tax: f"{price} + {tax}")

    def quote(order):
        noise(order)
        return total(price(order), tax(order))

    repairs = Repair.output("tax", 6), Repair.output("noise", "+"), Repair.output("price", 30)
    verdict = replayed(quote, *repairs, outcome=lambda run: run.output == "30 + 6")
    assert (verdict.cause.agent, verdict.cause.related) == ("price", (1, 2))
    assert "together, and neither does alone" in verdict.cause.reason
    assert [each.agent for each in verdict.secondary] == ["tax"]
    assert [each.agent for each in verdict.bystanders] == ["noise"]


def test_evidence_that_mends_the_run_blames_its_producer():
    verdict = replayed(desk()[0], Repair.evidence("draft", {"pages": [CURRENT]}))
    assert (verdict.cause.agent, verdict.cause.basis) == ("retrieve", "replayed")


def test_evidence_that_came_with_the_request_blames_the_input():
    quote = agent(name="quote")(lambda days, unit="days": f"{days} {unit}")
    monitor = Monitor(outcome=says_30_days)

    def support(request):
        return quote(request["days"])

    run = monitor.run(support, {"days": 9000}).run
    cause = monitor.diagnose(run, replay=support, repairs=[Repair.evidence(0, {"days": 30})]).cause
    assert (cause.kind, cause.consumer) == ("input", "quote")


def test_evidence_may_name_the_one_parameter():
    retrieve = agent(name="retrieve")(lambda ticket: [STALE])
    draft = agent(name="draft")(lambda pages: f"{pages[0]['days']} days")
    repair = Repair.evidence("draft", {"pages": [CURRENT]})
    assert replayed(lambda ticket: draft(retrieve(ticket)), repair).cause.agent == "retrieve"


@pytest.mark.parametrize("as_mapping", [False, True])
def test_a_route_sends_the_run_to_a_specialist_that_never_ran(as_mapping):
    @agent(role="router")
    def triage(ticket):
        return {"to": "general", "why": "unsure"} if as_mapping else "general"

    team = {
        "general": agent(name="general")(lambda ticket: "Please wait."),
        "refunds": agent(name="refunds")(lambda ticket: "You have 30 days."),
    }

    def support(ticket):
        choice = triage(ticket)
        return team[choice["to"] if as_mapping else choice](ticket)

    cause = replayed(support, Repair.route("triage", "refunds")).cause
    assert (cause.agent, cause.category, cause.basis) == ("triage", "wrong_route", "replayed")


def test_removing_a_step_that_spoils_a_good_answer_blames_it():
    draft = agent(name="draft")(lambda ticket: "You have 30 days.")
    shorten = agent(name="shorten")(lambda text: text[:8])
    verdict = replayed(lambda ticket: shorten(draft(ticket)), Repair.remove("shorten"))
    assert verdict.cause.agent == "shorten"


def test_an_index_repairs_one_call_and_a_name_repairs_them_all():
    price = agent(name="price")(lambda item: {"a": 1, "b": 99, "c": 3}[item])
    add = agent(name="add")(lambda prices: f"total {sum(prices)}")

    def basket(_):
        return add([price(item) for item in "abc"])

    def is_six(run):
        return run.output == "total 6"

    assert replayed(basket, Repair.output(1, 2), outcome=is_six).cause.step == 1
    assert replayed(basket, Repair.output(0, 2), outcome=is_six).cause is None
    assert replayed(basket, Repair.output("price", 2), outcome=is_six).cause.agent == "price"


def test_a_nested_step_is_repaired_although_its_parents_input_is_unchanged():
    support, _ = desk()
    outer = agent(name="outer")(support)
    stamp = agent(name="stamp")(lambda text: text + "!")
    assert replayed(lambda ticket: stamp(outer(ticket)), MEND).cause.agent == "retrieve"


def test_a_run_that_raised_is_mended_by_repairing_the_step_before_the_crash():
    retrieve = agent(name="retrieve")(lambda ticket: [])
    draft = agent(name="draft")(lambda pages: f"{pages[0]['days']} days")
    monitor = Monitor(outcome=says_30_days)

    def support(ticket):
        return draft(retrieve(ticket))

    with pytest.raises(IndexError) as raised:
        monitor.run(support, "hello")
    run = verdict_of(raised.value).run
    verdict = monitor.diagnose(run, replay=support, repairs=[MEND])
    assert (verdict.cause.agent, verdict.secondary[0].agent) == ("retrieve", "draft")
    verdict = monitor.diagnose(run, replay=support, repairs=[Repair.output("draft", "30 days")])
    assert verdict.cause.basis == "observed"


def test_steps_that_change_their_argument_run_again():
    @agent
    def load(state):
        state["unit"] = "days"
        return "loaded"

    retrieve = agent(name="retrieve")(lambda ticket: [STALE])
    draft = agent(name="draft")(lambda state, pages: f"{pages[0]['days']} {state.get('unit')}")

    def support(ticket):
        state = {}
        load(state)
        return draft(state, retrieve(ticket))

    assert replayed(support, MEND).cause.agent == "retrieve"


def test_a_step_whose_type_the_record_lost_runs_again():
    settings = agent(name="settings")(lambda ticket: make_dataclass("S", ["unit"])("days"))
    retrieve = agent(name="retrieve")(lambda ticket: [STALE])
    draft = agent(name="draft")(lambda unit, pages: f"{pages[0]['days']} {unit}")
    verdict = replayed(lambda ticket: draft(settings(ticket).unit, retrieve(ticket)), MEND)
    assert verdict.cause.agent == "retrieve"


def test_an_outcome_still_sees_the_calls_of_a_step_that_did_not_run_again():
    lookup = agent(name="lookup", role="tool")(lambda ticket: "order 7")
    identify = agent(name="identify")(lambda ticket: lookup(ticket).upper())
    support, _ = desk()

    def looked_up(run):
        return says_30_days(run) and any(step.agent == "lookup" for step in run.steps)

    verdict = replayed(lambda ticket: support(identify(ticket)), MEND, outcome=looked_up)
    assert verdict.cause.agent == "retrieve"


async def test_an_async_pipeline_is_replayed_from_the_store(tmp_path):
    class Page(BaseModel):
        title: str
        days: int

    class Ticket(BaseModel):
        text: str

    @agent
    async def retrieve(text: str) -> list[Page]:
        return [Page(**STALE)]

    @agent
    async def greet(text: str):
        yield "Hello."

    @agent
    async def draft(pages: list[Page]) -> str:
        return f"{pages[0].days} days"

    async def support(ticket: Ticket):
        (pages,) = await asyncio.gather(retrieve(ticket.text))
        return " ".join([*[each async for each in greet(ticket.text)], await draft(pages)])

    await Monitor(record=tmp_path).arun(support, Ticket(text="hello"))
    (run,) = read(tmp_path)
    monitor = Monitor(outcome=says_30_days)
    assert (await monitor.adiagnose(run, replay=support, repairs=[MEND])).cause.agent == "retrieve"
    assert monitor.diagnose(run, replay=support, repairs=[MEND]).cause.agent == "retrieve"


def test_a_good_run_is_not_replayed():
    support, calls = desk()
    verdict = replayed(support, MEND, outcome=lambda run: True)
    assert (verdict.status, calls["draft"]) == ("passed", 1)


def test_without_an_outcome_nothing_is_replayed_and_a_gap_says_so():
    support, calls = desk()
    verdict = replayed(support, MEND, outcome=None, signals=[Signal(kind="rating", value=0)])
    assert "needs Monitor(outcome=...)" in gaps_of(verdict)
    assert calls["draft"] == 1


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"repairs": [Repair.remove("retreive")]}, ValueError, "Did you mean 'retrieve'"),
        ({"repairs": [Repair.remove(17)]}, ValueError, "No step 17"),
        ({"repairs": ["retrieve"]}, TypeError, "takes Repair records"),
        ({"replay": "support"}, TypeError, "watched graph or the pipeline function"),
        ({"replay": print, "budget": 0}, ValueError, "budget"),
    ],
)
def test_a_bad_argument_raises_at_once(options, error, message):
    monitor = Monitor(outcome=says_30_days)
    run = monitor.run(desk()[0], "hello").run
    with pytest.raises(error, match=message):
        monitor.diagnose(run, **options)
