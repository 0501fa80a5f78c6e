"""Which later work replaces a failure, and which leaves it standing."""

import pytest
from tests.model.graph.runs import call, chain, failed, node, read, run_of

from culpable import Check, Monitor, agent, verdict_of

BOOM = "OSError: boom"


def fates(*steps, checks=(), edges=(), **fields):
    """The steps that are blamed, and for each that was recovered, the step that replaced it."""
    verdict = Monitor().diagnose(run_of(chain(*steps), edges, checks=tuple(checks), **fields))
    assert all(each.excuse == "recovered" for each in verdict.bystanders)
    blamed = [each.step for each in (verdict.cause, *verdict.secondary) if each]
    notes = {each.step: each.note for each in verdict.bystanders}
    return blamed, {step: int(note.split("step ")[1].split(")")[0]) for step, note in notes.items()}


def test_each_failure_is_recovered_by_the_first_step_that_replaced_it():
    a, b = call("a", "x"), call("b", "y")
    checks = [failed(0), failed(1), failed(2)]
    assert fates(a, a, b, a, b, a, checks=checks) == ([], {0: 3, 1: 3, 2: 4})


def test_a_parallel_step_recovers_nothing_until_the_branches_have_joined():
    first, parallel = call("a", "x", error=BOOM), call("a", "x", after=())
    assert fates(first, parallel) == ([0], {})
    other = call("b", "y", error=BOOM, after=())
    joined = call("a", "x", after=(0, 1)), call("b", "y")
    assert fates(first, other, *joined) == ([], {0: 2, 1: 3})
    assert fates(first, other, call("a", "x", after=(1,))) == ([0, 1], {})


@pytest.mark.parametrize(
    ("later", "recovered"),
    [
        (call("backup", "x"), True),
        (call("backup", "y"), False),
        (call("route", "x", kind="router"), False),
        (call("backup", "x", ending="cancelled"), False),
        (call("a", "x", ending="cancelled"), False),
    ],
    ids=["fallback", "other input", "router", "cancelled fallback", "cancelled retry"],
)
@pytest.mark.parametrize("raised", [True, False], ids=["raised", "reported"])
def test_an_error_is_recovered_by_a_step_that_did_the_work(later, recovered, raised):
    first = call("a", "x", error=BOOM) if raised else call("a", "x")
    checks = [] if raised else [failed(0, method="error")]
    assert fates(first, later, checks=checks) == (([], {0: 1}) if recovered else ([0], {}))


def test_a_retry_with_a_mistake_of_its_own_still_got_past_the_exception():
    assert fates(call("a", "x", error=BOOM), call("a", "x"), checks=[failed(1)]) == ([1], {0: 1})


def test_a_retry_that_reports_an_error_recovers_nothing():
    steps = call("a", "x", error=BOOM), call("a", "x")
    assert fates(*steps, checks=[failed(1, method="error")]) == ([0, 1], {})


@pytest.mark.parametrize(
    ("inner", "checks"),
    [
        ({}, [failed(3)]),
        ({}, [Check(name="check", status="skipped", step=3)]),
        ({"ending": "cancelled"}, []),
        ({"error": BOOM}, []),
    ],
    ids=["failed", "unchecked", "cancelled", "error"],
)
def test_a_second_try_that_holds_unsound_work_recovers_nothing(inner, checks):
    steps = call("a", "x"), call("a", "x"), call("team", parent=1), call("inner", parent=2) | inner
    blamed, recovered = fates(*steps, checks=[failed(0), *checks])
    assert (blamed[0], recovered) == (0, {})


def test_a_sign_in_the_second_try_does_not_keep_it_from_recovering():
    checks = [failed(0), failed(1, "invalid_state", method="sign")]
    assert fates(call("a", "x"), call("a", "x"), checks=checks) == ([], {0: 1})


def test_a_retry_further_out_recovers_what_failed_deep_inside():
    steps = call("a", "x"), call("team", 1, parent=0), call("inner", 2, parent=1), call("a", "x")
    assert fates(*steps, checks=[failed(2)]) == ([], {2: 3})


def test_resuming_a_step_does_not_recover_what_it_did_before_the_pause():
    steps = call("a", "x", ending="paused"), call("inner", parent=0), call("a", "x")
    assert fates(*steps, checks=[failed(1)]) == ([1], {})


def test_a_mistake_that_the_judge_followed_to_the_result_is_not_recovered():
    check = failed(0, "trajectory", method="trajectory", source="model")
    assert fates(call("a", "x"), call("a", "x"), checks=[check]) == ([0], {})


def test_a_later_round_of_a_loop_that_got_nowhere_recovers_nothing():
    rounds = [node("fix", {"patch": "the same"}, {"round": n}) for n in range(4)]
    died = {"ending": "raised", "error": "GraphRecursionError: Recursion limit of 4 reached"}
    verdict = Monitor().diagnose(run_of(chain(*rounds), checks=(failed(0),), **died))
    assert (verdict.cause.step, verdict.bystanders) == (0, ())


def test_a_second_try_may_start_from_the_first_ones_output():
    assert fates(call("a", "x"), call("a", "x"), checks=[failed(0)], edges=[(0, 1)]) == ([], {0: 1})


@pytest.mark.parametrize(
    ("name", "reader", "recovered"),
    [
        ("unusable_value", {"ending": "raised"}, True),
        ("accepts", {"kind": "tool", "ending": "refused"}, True),
        ("accepts", {"kind": "tool"}, False),
        ("accepts", {"ending": "refused"}, False),
    ],
    ids=["tripped", "refused tool call", "tool call that ran", "refused agent"],
)
def test_a_bad_value_that_did_no_harm_is_recovered_with_its_reader(name, reader, recovered):
    steps = call("write", 1), call("use", "x") | reader, call("use", "x", kind="tool")
    method = "contract" if name == "accepts" else "error"
    check = failed(0, name, method=method, consumer="use", consumer_step=1)
    assert fates(*steps, checks=[check]) == (([], {0: 2}) if recovered else ([0], {}))


@pytest.mark.parametrize(
    ("later", "recovered"),
    [
        (node("draft", {"text": "new", "title": "new"}), True),
        (node("draft", {"text": "new", "title": "new", "tone": "kind"}), True),
        (node("draft", {"text": "new"}), False),
        (node("draft", {"text": "new", "title": "new"}, appends=("text",)), False),
        (node("edit", {"text": "new", "title": "new"}), False),
    ],
    ids=["same keys", "more keys", "fewer keys", "appended", "another agent"],
)
def test_a_node_is_recovered_by_overwriting_all_that_it_wrote(later, recovered):
    first = node("draft", {"text": "old", "title": "old"}, {"round": 1})
    assert fates(first, later, checks=[failed(0)]) == (([], {0: 1}) if recovered else ([0], {}))


@pytest.mark.parametrize(
    ("added", "reader", "key", "result", "recovered"),
    [
        (["note"], node("other"), "log", (), False),
        (["note"], node("other"), "text", ("log",), False),
        (["note"], node("other"), "text", (), True),
        (["note"], node("route", kind="router"), "log", (), True),
        (["note"], node("draft"), "log", (), True),
        (1, node("other"), "log", ("log",), True),
    ],
    ids=["read", "in the result", "unread", "read by a router", "read by itself", "a counter"],
)
def test_no_overwrite_takes_back_an_appended_item_that_was_used(
    added, reader, key, result, recovered
):
    first = node("draft", {"text": "old", "log": added}, {"round": 1}, appends=("log",))
    found = fates(
        first,
        reader,
        node("draft", {"text": "new"}),
        checks=[failed(0)],
        edges=[read(0, 1, key)],
        output_keys=("text", *result),
        output_from=(0, 2),
    )
    assert found == (([], {0: 2}) if recovered else ([0], {}))


def rounds(*items, **fields):
    """For each (agent, its input, its tool's input, whether the tool raised), the two steps."""
    for place, (name, given, asked, raised) in enumerate(items):
        yield call(name, given, **fields)
        error = {"error": BOOM} if raised else {}
        yield call("fetch", asked, kind="tool", parent=2 * place, **error)


@pytest.mark.parametrize(
    ("second", "fields", "edges", "recovered"),
    [
        (("item", 2, "b"), {}, [], False),
        (("item", 2, "a"), {}, [], True),
        (("item", 1, "b"), {}, [], True),
        (("other", 2, "b"), {}, [], True),
        (("item", 2, "b"), {}, [(0, 2)], True),
        (("item", 2, "b"), {"writes": ()}, [], True),
    ],
    ids=["next item", "same call", "same item", "other agent", "fed by the first", "graph's loop"],
)
def test_another_call_of_the_tool_recovers_unless_it_is_for_another_item(
    second, fields, edges, recovered
):
    steps = rounds(("item", 1, "a", True), (*second, False), **fields)
    assert fates(*steps, edges=edges) == (([], {1: 3}) if recovered else ([1], {}))


def test_in_a_batch_a_tool_call_recovers_only_those_of_its_own_item():
    steps = rounds(("item", 1, "a", True), ("item", 2, "b", True), ("item", 3, "c", True))
    again = [call("fetch", "d", kind="tool", parent=4, error=BOOM)]
    again += [call("fetch", "e", kind="tool", parent=4)]
    assert fates(*steps, *again) == ([1, 3], {5: 7, 6: 7})


def test_one_batch_may_recover_what_failed_in_another():
    first = ("item", 1, "a", True), ("item", 2, "b", False)
    second = ("other", 3, "c", False), ("other", 4, "d", False)
    assert fates(*rounds(*first, *second)) == ([], {1: 5})


def test_a_retry_that_returns_is_past_the_exception_though_it_fails_a_check():
    steps = call("a", "x", error=BOOM), call("a", "x")
    assert fates(*steps, checks=[failed(1)]) == ([1], {0: 1})


def test_a_round_of_a_loop_recovers_nothing():
    search = call("search", "x", "No results found.")
    run = run_of(chain(search, search, search, search), checks=(failed(0),))
    verdict = Monitor().diagnose(run)
    assert verdict.bystanders == ()
    assert {each.step for each in verdict.checks if each.status == "fail"} == {0}


def test_a_node_that_appended_and_gave_no_mapping_is_still_weighed():
    first = call("a", "x", "text", writes=("log",), appends=("log",))
    assert fates(first, first, checks=[failed(0)], output_keys=("log",)) == ([], {0: 1})


@pytest.mark.parametrize("accepts", [None, {"properties": {"cost": {"type": "number"}}}])
def test_a_timeout_is_recovered_by_a_fallback_whose_value_then_causes_a_crash(accepts):
    @agent
    def primary(item):
        raise TimeoutError("slow")

    backup = agent(name="backup")(lambda item: {"cost": None})
    total = agent(name="total", accepts=accepts)(lambda price: price["cost"] * 2)

    def quote(item):
        try:
            price = primary(item)
        except TimeoutError:
            price = backup(item)
        return total(price)

    with pytest.raises(TypeError) as caught:
        Monitor().run(quote, "rug")
    verdict = verdict_of(caught.value)
    assert verdict.cause.agent == "backup"
    assert [(each.agent, each.excuse) for each in verdict.bystanders] == [("primary", "recovered")]


def test_a_fallback_that_fails_its_own_check_recovers_nothing():
    steps = call("a", "x", error=BOOM), call("backup", "x")
    assert fates(*steps, checks=[failed(1)]) == ([0, 1], {})
