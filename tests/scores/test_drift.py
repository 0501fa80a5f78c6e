import random
import uuid

import pytest
from benchmarks.drift import catches, false_alarms
from tests.scores.test_scorecard import bare
from tests.scores.traffic import handing_over, recorded

from culpable import Cause, Monitor, agent, score

USUAL = [{"category": each, "amount": 20} for each in ("billing", "technical")] * 100


def drift(before, after):
    return score(handing_over(after)).drift(score(handing_over(before)))


def found(before, after):
    return [(each.kind, each.field, each.value) for each in drift(before, after)]


def changed(change, count=20):
    return [*map(change, USUAL[:count]), *USUAL[count:]]


def test_a_drifted_word_is_named_first_with_the_route_and_the_cause_after_it():
    verdicts = recorded(60, drifted=1, version="2", seed=1)
    first, *rest = score(verdicts).drift(score(recorded(60)))
    assert str(first) == (
        "triage -> route: category has a new value 'refund_issue', beside 'billing', 'technical' "
        "(30 of 60 runs, was 0 of 60)"
    )
    assert first.runs[0] == verdicts[-2].run.id
    assert [each.kind for each in rest if each.agent in (None, "triage")] == [
        "vanished_value",
        "route",
        "route",
        "cause",
    ]
    assert "triage went from 1 to 2" in rest[-1].message


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (lambda v: v | {"category": "Billing"}, ("new_value", "category", "Billing")),
        (lambda v: v | {"category": ""}, ("new_value", "category", "")),
        (lambda v: v | {"category": "It is billing."}, ("new_value", "category", "It is billing.")),
        (lambda v: v | {"category": None}, ("null", "category", "null")),
        (lambda v: v | {"category": ["billing"]}, ("type", "category", "list")),
        (lambda v: v | {"category": 3}, ("type", "category", "integer")),
        (lambda v: v | {"amount": "20"}, ("type", "amount", "text")),
        (lambda v: v | {"amount": 20.0}, ("type", "amount", "number")),
        (lambda v: v | {"vip": {"since": 1}}, ("new_field", "vip", None)),
        (lambda v: {"category": v["category"]}, ("vanished_field", "amount", None)),
        (lambda v: None, ("null", "", "null")),
    ],
)
def test_each_change_is_told_once_with_runs_that_show_it(change, expected):
    assert found(USUAL, changed(change)) == [expected]
    (only,) = drift(USUAL, changed(change))
    assert (only.before[0], only.after[0], only.runs[0]) == (0, 20, "000019")


def test_what_is_gone_altogether():
    assert found(USUAL, USUAL[::2]) == [("vanished_value", "category", "technical")]
    renamed = [{"kind": each["category"], "amount": 20} for each in USUAL]
    assert set(found(USUAL, renamed)) == {
        ("new_field", "kind", None),
        ("vanished_field", "category", None),
    }


def test_what_was_rare_and_is_now_common():
    for value, kind in ((None, "null"), ("legal", "value_shift")):
        before, after = (changed(lambda v, x=value: v | {"category": x}, n) for n in (2, 60))
        assert [each.kind for each in drift(before, after)] == [kind]


def test_vocabulary_is_found_in_lists_in_objects_keyed_by_id_and_as_the_whole_value():
    def pages(status):
        return [{"pages": [{"by": {f"doc-{n + 100}": {"status": status}}}]} for n in range(40)]

    new = ("new_value", "pages[].by.*.status", "expired")
    assert found(pages("live"), pages("live") + pages("expired")) == [new]
    assert found(["a", "b"] * 20, ["a", "b", "c"] * 20) == [("new_value", "", "c")]


def test_a_vocabulary_that_dissolves_is_drift():
    words = ["".join(random.Random(n).choices("ghijklmnop", k=8)) for n in range(300)]
    for count in (30, 300):
        assert [each[0] for each in found(["a"] * 300, ["a"] * 300 + words[:count])] == [
            "new_value"
        ]


@pytest.mark.parametrize(
    "make",
    [
        lambda dice, side: {"key": str(uuid.UUID(int=dice.getrandbits(128)))},
        lambda dice, side: {"order": f"ord-{side}{dice.randrange(3)}"},
        lambda dice, side: {"order": 1000 * side + dice.randrange(3)},
        lambda dice, side: {"batch_id": ("", "red", "blue")[side], "userId": side},
        lambda dice, side: {"on": f"2026-0{side}-01", "score": side / 7},
        lambda dice, side: {"line": f"We have looked at it, as team {side} does."},
        lambda dice, side: {"reply": ("", "all done", "now fixed")[side]},
        lambda dice, side: {"word": "".join(dice.choices("ghijklm" if side == 1 else "nop", k=6))},
        lambda dice, side: {f"user-{side}0{dice.randrange(3)}": "ok"},
        lambda dice, side: {"items": [{"n": 1.5}] + ["<culpable:cut 9 more>"] * (side - 1)},
    ],
)
def test_free_text_ids_and_placeholders_raise_no_alarm_even_when_all_of_them_change(make):
    dice = random.Random(0)
    assert found(*([make(dice, side) for _ in range(300)] for side in (1, 2))) == []


def test_one_odd_run_is_no_drift_however_often_it_repeats_itself():
    assert found([["a"]] * 200, [["a"]] * 199 + [["b"] * 30]) == []


def test_a_new_value_that_a_small_baseline_could_have_missed_is_told_without_alarm():
    (only,) = drift(["a"] * 30, ["a"] * 490 + ["b"] * 10)
    assert (only.value, only.alarm) == ("b", False)


def test_an_input_built_by_code_that_is_no_step_is_watched_too():
    def card(word):
        desk = agent(name="desk")(lambda request: None)
        return score(Monitor().run(lambda: desk({"category": word})) for _ in range(20))

    first = card("refund_issue").drift(card("billing"))[0]
    assert (first.place, first.value) == ("the input of desk", "refund_issue")


def test_a_shift_between_routes_that_both_samples_take():
    def card(billing):
        return score(bare(n, {"agent": "billing" if n < billing else "tech"}) for n in range(300))

    assert card(160).drift(card(150)) == ()
    assert [(each.place, each.message) for each in card(220).drift(card(150))] == [
        ("billing", "taken more often"),
        ("tech", "taken less often"),
    ]


def failing(count, failures, **step):
    cause = Cause(kind="step", agent="draft", step=0, category="tone")
    return score(
        bare(n, {"agent": "draft", **step}, status="attributed", cause=cause)
        if n < failures
        else bare(n, {"agent": "draft", **step}, status="passed")
        for n in range(count)
    )


def test_a_cause_that_rose_names_the_new_model_and_one_that_fell_is_no_alarm():
    before, after = failing(300, 5, model="big"), failing(300, 40, model="mini")
    (worse,), (better,) = after.drift(before), before.drift(after)
    assert worse.alarm
    assert worse.message == "tone is the cause more often, since draft went from big to mini"
    assert not better.alarm


def test_a_bad_version_on_a_sliver_of_the_traffic_is_found():
    before = failing(1000, 50, version="1")
    (only,) = (before + failing(30, 12, version="2")).drift(before)
    assert (only.message, only.after) == ("tone is the cause more often, with draft 2", (12, 30))


def test_a_renamed_agent_is_compared_with_its_old_self():
    def card(word, **names):
        return score(bare(n, {"output": word, **names}) for n in range(30))

    old = card("billing", agent="triage")
    assert card("billing", agent="sort", aliases=("triage",)).drift(old) == ()
    assert card("refund", agent="sort", aliases=("triage",)).drift(old)[0].value == "refund"


@pytest.mark.parametrize("long_tail", [False, True])
def test_the_same_traffic_seldom_raises_an_alarm(long_tail):
    assert false_alarms(40, (100, 100), long_tail) < 0.05 * 40


@pytest.mark.parametrize(("baseline_runs", "long_tail"), [(1000, True), (200, False)])
def test_a_new_value_in_20_of_1000_handoffs_is_caught(baseline_runs, long_tail):
    assert catches(4, baseline_runs, long_tail) == 4


def test_numbered_workers_are_no_drift_when_only_one_scorecard_has_folded_them():
    def card(count):
        return score(bare(n, {"agent": f"worker-{n}", "output": "done"}) for n in range(count))

    few, many = card(50), card(2001)
    assert [node.agent for node in many.nodes] == ["worker-#"]
    assert few.drift(many) == many.drift(few) == ()
