import functools
import random
from typing import TypedDict

import pytest
from hypothesis import given, settings
from langchain.agents import create_agent
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from langchain_core.tools import tool
from langgraph.graph import END, START, StateGraph
from langgraph.types import Command
from tests.scores.baseline.claims import claim, departures, desk, disliked, good, runs
from tests.scores.test_scorecard import VALUES, bare

from culpable import Monitor, agent, verdict_of
from culpable._scores import baseline_from
from culpable._scores.baseline.departures import departures_in
from culpable_adapters.langgraph import watch


@pytest.fixture(scope="module")
def monitor():
    return Monitor(baseline=good())


def put(**fields):
    return lambda output: output | fields


def test_a_drifted_word_warns_at_once_and_is_the_cause_after_a_thumbs_down(tmp_path, events):
    monitor = Monitor(baseline=good(), record=tmp_path)
    (result,) = runs(1, 500, monitor, triage=put(kind="water_claim"))
    (warning,) = result.verdict.warnings
    assert (result.verdict.status, warning.agent) == ("unchecked", "triage")
    assert warning.reason.startswith("kind is 'water_claim'; in 100 good runs it was only '")
    assert events("verdict")[-1].warnings == "triage departure"
    cause = monitor.feedback(result.run.id, rating=0).cause
    assert (cause.agent, cause.reason, cause.basis) == ("triage", warning.reason, "suspected")
    assert Monitor().diagnose(result.run).warnings == ()


@pytest.mark.parametrize(
    ("fault", "place", "says"),
    [
        ({"triage": put(kind="It is about water.")}, "triage", "it was only"),
        ({"triage": put(kind=None)}, "triage", "kind is None; in 100 good runs it was text"),
        ({"triage": put(claim_id="C-150")}, "triage", "carried through unchanged"),
        ({"triage": put(debug=1)}, "triage", "debug is new"),
        ({"look_up": put(excess=4000)}, "look_up", "it was between 32 and 256"),
        ({"look_up": put(excess=-40)}, "look_up", "it was positive"),
        ({"look_up": put(excess=0)}, "look_up", "it was positive"),
        ({"look_up": put(excess=41)}, "look_up", "good runs where kind was"),
        ({"assess": lambda out: {"amount": out["amount"] + 1}}, "assess", "damage - excess is"),
        ({"assess": lambda out: {"amount": str(out["amount"])}}, "assess", "it was a whole number"),
        ({"assess": lambda out: {"sum": out["amount"]}}, "assess", "amount is missing"),
        ({"search": lambda out: []}, "search", "it was never empty"),
        ({"pay": put(ok=False)}, "pay", "it was only True"),
        ({"write": lambda out: out * 30}, "write", "characters"),
        ({"arguments": put(policy="P-77")}, "settle -> pay", "look_up.policy came in as"),
        ({"arguments": put(amount=99_000)}, "settle -> pay", "amount is 99000"),
        ({"skip": "look_up"}, "settle -> assess", "with no look_up before it"),
        ({"skip": "pay"}, "settle", "never called pay"),
        ({"twice": "pay"}, "settle -> pay", "pay ran 2 times"),
        ({"misroute": True}, "plumbing", "the step after triage is 'plumbing'"),
    ],
)
def test_each_kind_of_departure_is_laid_where_it_first_appears(monitor, fault, place, says):
    number = next(n for n in range(500, 600) if "bike" in claim(n)["text"])
    (result,) = runs(1, number, monitor, **fault)
    found = [c for c in disliked(monitor, result.run).checks if c.category == "departure"]
    assert [says in each.reason for each in found] == [True], found
    assert [each.place for each in result.verdict.warnings][:1] == [place]
    assert disliked(monitor, result.run).cause.place == place


def test_a_departure_in_what_nothing_used_only_warns(monitor):
    (result,) = runs(1, 500, monitor, search=lambda out: [*out, {"title": 7}])
    verdict = disliked(monitor, result.run)
    assert verdict.cause is None and "[1].title is 7" in verdict.warnings[0].reason


def test_fresh_healthy_runs_neither_warn_nor_are_accused(monitor):
    for result in runs(150, 5000, monitor):
        assert result.verdict.warnings == ()
        assert disliked(monitor, result.run).cause is None


def test_an_unusual_input_is_not_laid_on_the_steps_that_pass_it_on(monitor):
    result = monitor.run(desk(), claim(500, damage=90_000))
    assert [each.place for each in departures(result.verdict)] == ["input -> triage"]
    assert monitor.run(desk(), claim(500, text="A tile fell. " * 200)).verdict.warnings == ()


def test_an_unusual_input_does_not_hide_a_fault(monitor):
    for unusual in (claim(500, damage=90_000), claim(500, text="A tile fell. " * 200, vip=True)):
        result = monitor.run(desk(triage=put(kind="flood")), unusual)
        assert disliked(monitor, result.run).cause.agent == "triage"


def rate_of_warnings(draw, taught=150, tried=200):
    dice = random.Random(1)
    step = agent(name="step")(lambda: draw(dice))
    monitor = Monitor(baseline=[Monitor().run(step) for _ in range(taught)])
    return sum(bool(departures(monitor.run(step).verdict)) for _ in range(tried)) / tried


def letters(dice, count=7):
    return "".join(dice.choices("abcdefghijklmnop", k=count))


@pytest.mark.parametrize(
    "draw",
    [
        lambda dice: {"word": letters(dice)},
        lambda dice: {"city": letters(random.Random(int(dice.paretovariate(0.8))))},
        lambda dice: {"when": f"2026-{dice.randint(1, 12):02}-{dice.randint(1, 28):02}"},
        lambda dice: {"user": dice.choice(["ann", "bob", letters(dice)])},
        lambda dice: {"amount": round(dice.lognormvariate(4, 1.5), 2)},
        lambda dice: {"change": dice.gauss(0, 5), "score": dice.random()},
        lambda dice: {"price": dice.choice([20, 20.5, 7.0]), "count": dice.randint(0, 40)},
        lambda dice: {"note": dice.choice([None, "", "Call me back, please."])},
        lambda dice: {"a": 1} | ({"coupon": "spring"} if dice.random() < 0.1 else {}),
        lambda dice: {letters(dice): 1 for _ in range(3)},
        lambda dice: {f"order-{dice.randint(100, 999)}": {"state": "open"}},
        lambda dice: [{"text": "word " * dice.randint(1, 300)} for _ in range(dice.randint(0, 5))],
        lambda dice: {"kind": dice.choices(["a", "b", "c"], [60, 33, 7])[0]},
    ],
)
def test_values_that_vary_in_healthy_runs_do_not_warn(draw):
    assert rate_of_warnings(draw) <= 0.02


@pytest.mark.parametrize(
    ("taught", "fresh"),
    [
        (["Mar 3"], "Mar 4"),
        (["Monday", "Tuesday"], "Friday"),
        ([f"doc{n}" for n in range(6)], "doc8"),
    ],
)
def test_short_dates_and_ids_are_no_vocabulary(taught, fresh):
    def run(number, value):
        return bare(number, {"agent": "x", "output": {"due": value}}).run

    monitor = Monitor(baseline=[run(*each) for each in enumerate(taught * 30)])
    assert departures(monitor.diagnose(run(999, fresh))) == []


def test_a_new_request_is_no_departure_and_hides_none():
    word = ["billing"]
    step = agent(name="triage")(lambda text: {"team": word[0]})
    monitor = Monitor(baseline=[Monitor().run(step, t) for t in ("refund me", "bad bill") * 20])
    assert monitor.run(step, "money back").verdict.warnings == ()
    word[0] = "refunds"
    assert [each.agent for each in monitor.run(step, "money back").verdict.warnings] == ["triage"]


def test_a_step_that_copies_the_wrong_field_is_its_author(monitor):
    (result,) = runs(1, 500, monitor, triage=put(kind=claim(500)["text"]))
    assert [each.agent for each in departures(result.verdict)] == ["triage"]


@pytest.mark.parametrize(("second", "steps"), [("ok", [0]), ("good", [0, 1])])
def test_a_second_try_that_departs_alike_is_not_excused_by_the_first(second, steps):
    def attempts(monitor, *words):
        said = iter(words)
        draft = agent(name="draft")(lambda last: {"state": next(said)})

        def pipeline():
            return functools.reduce(lambda last, _: draft(last), words, None)

        return monitor.run(pipeline)

    monitor = Monitor(baseline=[attempts(Monitor(), *["ok"] * n) for n in (1, 2) * 20])
    verdict = disliked(monitor, attempts(monitor, "fine", second).run)
    assert [each.step for each in verdict.checks if each.category == "departure"] == steps


def test_many_fields_that_are_each_seldom_odd_do_not_add_up_to_warnings():
    def draw(dice):
        return {
            f"field_{c}{d}": None if dice.random() < 0.005 else 5
            for c in "abcdef"
            for d in "abcdefghij"
        }

    assert rate_of_warnings(draw) <= 0.02


def test_a_few_bad_runs_that_nobody_reported_do_not_teach_their_fault():
    drifted, cents = {"triage": put(kind="water_claim")}, {"look_up": put(excess=15_000)}
    for fault, name in ((drifted, "triage"), (cents, "look_up")):
        monitor = Monitor(baseline=[good(), runs(2, 200, **fault)])
        (result,) = runs(1, 500, monitor, **fault)
        assert "in 100 of 102 good runs" in departures(result.verdict)[0].reason
        assert disliked(monitor, result.run).cause.agent == name


def test_runs_known_to_be_bad_teach_nothing_and_good_ones_do():
    fault = {"triage": put(kind="flood")}
    bad = runs(40, 200, Monitor(outcome=lambda run: False), **fault)
    for more, warns in ((bad, True), (runs(40, 200, **fault), False)):
        (result,) = runs(1, 500, Monitor(baseline=[good(), more]), **fault)
        assert bool(departures(result.verdict)) is warns


def test_a_reply_that_is_worded_in_another_way_is_no_departure(monitor):
    (result,) = runs(1, 500, monitor, write=lambda out: "We have paid it all, as agreed with you.")
    assert result.verdict.warnings == ()


def test_a_departure_is_not_blamed_for_an_outage_after_it(monitor):
    def down(output):
        raise TimeoutError("no answer")

    with pytest.raises(TimeoutError) as raised:
        monitor.run(desk(triage=put(kind="flood"), assess=down), claim(500))
    assert verdict_of(raised.value).cause.agent == "assess"


def test_a_new_field_gives_way_to_a_graver_departure(monitor):
    (result,) = runs(1, 500, monitor, triage=put(debug=1), pay=put(ok=False))
    assert disliked(monitor, result.run).cause.agent == "pay"


def test_a_departure_can_be_expected():
    monitor = Monitor(baseline=good(), agents={"triage": agent(expected=["departure"])})
    assert runs(1, 500, monitor, triage=put(kind="flood"))[0].verdict.warnings == ()


def test_a_renamed_agent_keeps_its_baseline():
    old = agent(name="triage")(lambda n: {"kind": "ab"[n % 2]})
    new = agent(name="sort", aliases=["triage"])(lambda n: {"kind": "c"})
    monitor = Monitor(baseline=[Monitor().run(old, n) for n in range(40)])
    assert [each.agent for each in monitor.run(new, 3).verdict.warnings] == ["sort"]


class Ticket(TypedDict, total=False):
    tier: str
    reply: str


def graph(monitor, choose):
    built = StateGraph(Ticket)
    built.add_node("route", lambda state: Command(goto=choose(state["tier"])))
    built.add_edge(START, "route")
    built.add_node("send", lambda state: {"reply": "Sent, with our thanks."})
    for name in ("gold", "plain"):
        built.add_node(name, lambda state: {})
        built.add_edge(name, "send")
    return watch(built.compile(), monitor)


@pytest.mark.parametrize(
    ("choose", "says"),
    [
        (
            lambda tier: "plain",
            "the route is 'plain'; in 20 good runs where tier was 'gold' it was",
        ),
        (lambda tier: END, "good runs"),
    ],
)
def test_a_router_answers_for_a_route_that_does_not_follow_its_value(choose, says):
    healthy = graph(Monitor(), str)
    monitor = Monitor(baseline=[healthy.invoke({"tier": t}) for t in ("gold", "plain") * 20])
    assert graph(monitor, str).invoke({"tier": "gold"}).verdict.warnings == ()
    (warning,) = graph(monitor, choose).invoke({"tier": "gold"}).verdict.warnings
    assert (warning.agent, says in warning.reason) == ("route", True)


def test_branches_that_run_side_by_side_may_start_in_either_order():
    def run(number, names):
        return bare(number, {"agent": "plan"}, *({"agent": n, "after": (0,)} for n in names)).run

    monitor = Monitor(baseline=[run(number, "ab") for number in range(40)])
    assert monitor.diagnose(run(50, "ba")).warnings == ()
    assert "no a before it" in monitor.diagnose(run(50, "b")).warnings[0].reason


@settings(max_examples=40)
@given(VALUES, VALUES, VALUES)
def test_a_run_never_departs_from_copies_of_itself_and_no_value_breaks_the_comparison(a, b, c):
    def run(number, given, made):
        return bare(number, {"agent": "x", "input": given, "output": made}).run

    rules = baseline_from([run(number, a, b) for number in range(20)]).rules
    assert departures_in(run(99, a, b), rules, True, False) == []
    for each in departures_in(run(99, b, c), rules, True, False):
        assert "good runs" in each.reason


CROPS = ["rye", "oats", "corn", "rice", "peas", "flax", "hops", "sweet potato"]


def shares_of(request):
    return {"shares": {name: 0.5 for name in [*CROPS, "millet"] if name in str(request)}}


def some_crops(dice):
    return dice.sample(CROPS, dice.randint(2, 4))


@pytest.mark.parametrize(
    ("draw", "fresh"),
    [
        (some_crops, ["rye", "millet"]),
        (lambda dice: ["rye", "oats"], ["corn", "millet"]),
        (lambda dice: ["rye", dice.choice(["oats", "corn"])], ["sweet potato"]),
        (lambda dice: f"Weigh rye and {dice.choice(CROPS[1:3])}.", "Weigh millet and oats."),
        (lambda dice: dict.fromkeys(some_crops(dice), 3), {"rye": 3, "millet": 3}),
    ],
)
def test_keys_that_come_from_the_input_are_no_fields(draw, fresh):
    weigh = agent(name="weigh")(shares_of)
    price = agent(name="price")(lambda given: {"prices": dict.fromkeys(given["shares"], 20)})
    dice = random.Random(1)

    def pipeline(request):
        return price(weigh(request))

    monitor = Monitor(baseline=[Monitor().run(pipeline, draw(dice)) for _ in range(60)])
    result = monitor.run(pipeline, fresh)
    found = [each for each in disliked(monitor, result.run).checks if each.category == "departure"]
    reasons = [each.reason for each in (*result.verdict.warnings, *found)]
    assert [each for each in reasons if "is new" in each or "is missing" in each] == []


@pytest.mark.parametrize(
    ("made", "says"), [(["oats"], "rye is missing"), (["rye", "oats", "debug"], "debug is new")]
)
def test_a_key_that_does_not_follow_the_input_still_departs(made, says):
    healthy = agent(name="weigh")(lambda names: dict.fromkeys(names, 0.5))
    monitor = Monitor(baseline=[Monitor().run(healthy, ["rye", "oats"]) for _ in range(40)])
    faulty = agent(name="weigh")(lambda names: dict.fromkeys(made, 0.5))
    (warning,) = monitor.run(faulty, ["rye", "oats"]).verdict.warnings
    assert warning.reason.startswith(says)


def test_a_field_is_missed_though_the_request_happens_to_name_the_others():
    def run(number, made):
        return bare(number, {"agent": "x", "input": "What is the amount?", "output": made}).run

    monitor = Monitor(baseline=[run(n, {"amount": 50 + n, "currency": "EUR"}) for n in range(40)])
    (warning,) = monitor.diagnose(run(99, {"amount": 60})).warnings
    assert warning.reason.startswith("currency is missing")


@tool
def look_up(order: str) -> str:
    """Look an order up."""
    return "It has not shipped."


@tool
def refund(order: str) -> str:
    """Refund an order."""
    return "It is refunded."


class Scripted(GenericFakeChatModel):
    def bind_tools(self, tools, **options):
        return self


def refunding(monitor, *tools):
    calls = [{"name": name, "args": {"order": "A"}, "id": str(at)} for at, name in enumerate(tools)]
    replies = [*(AIMessage("", tool_calls=[call]) for call in calls), AIMessage("All is done.")]
    app = create_agent(Scripted(messages=iter(replies)), [look_up, refund])
    return watch(app, monitor).invoke({"messages": [("user", "Refund order A.")]})


def test_a_tool_that_is_called_out_of_order_is_laid_on_the_model_that_asked_for_it():
    monitor = Monitor(baseline=[refunding(Monitor(), "look_up", "refund") for _ in range(30)])
    assert refunding(monitor, "look_up", "refund").verdict.warnings == ()
    result = refunding(monitor, "refund", "look_up")
    (warning,) = departures(result.verdict)
    assert warning.reason.startswith("refund ran with no look_up before it")
    first_reply = next(step for step in result.run.steps if step.kind == "model")
    assert (warning.step, warning.consumer) == (first_reply.parent, "refund")
