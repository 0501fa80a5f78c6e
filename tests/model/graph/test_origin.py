"""Who is named as the producer of a field that breaks a contract."""

import json

import pytest
from tests.model.graph.runs import call, chain, node, run_of

from culpable import Monitor, agent

BAD = {"days": "ninety"}
DAYS = {"type": "object", "required": ["days"], "properties": {"days": {"type": "integer"}}}


def under(*keys):
    """A contract on the `days` that stand under these keys."""
    return {"properties": {keys[0]: under(*keys[1:])}} if keys else DAYS


def producer(*steps, accepts=DAYS, given="How long?"):
    """Who gave the step named `use` its bad field, followed by `?` if that is only assumed."""
    run = run_of(chain(*steps), input=given)
    verdict = Monitor().diagnose(run, agents={"use": agent(accepts=accepts)})
    (check,) = (each for each in verdict.checks if each.name == "accepts")
    assert check.status == "fail"
    name = "input" if check.step is None else run.steps[check.step].agent
    return name + "?" * ("assumed" in check.reason)


USE = call("use", BAD)
OTHER = call("other", 1, "unrelated")
OTHER_NODE = node("other", {"stats": 1})


def test_in_a_graph_the_last_write_counts_and_between_functions_the_input_does():
    assert producer(node("a", BAD), node("b", BAD), OTHER_NODE, USE, given=BAD) == "b"
    assert producer(call("a", 1, BAD), OTHER, USE, given=BAD) == "input"
    assert producer(call("a", 1, BAD), call("b", 2, BAD), OTHER, USE) == "b"


def test_a_step_that_control_came_from_counts_before_a_parallel_one():
    steps = call("a", 1, BAD), call("b", 2, BAD, after=())
    assert producer(*steps, USE | {"after": (0,)}) == "a"
    assert producer(*steps, USE | {"after": ()}) == "b"


@pytest.mark.parametrize(
    "decoy",
    [
        call("decoy", 1, BAD, parent=1, kind="model"),
        call("decoy", 1, BAD, kind="router"),
    ],
    ids=["inside another step", "router"],
)
def test_only_what_a_sibling_gave_out_can_have_been_received(decoy):
    assert producer(call("write", 1, BAD), OTHER, decoy, OTHER, USE) == "write"


def test_a_generator_that_was_not_read_to_its_end_is_the_producer_of_what_it_gave():
    assert producer(call("write", 1, [BAD], ending="cancelled"), OTHER, USE) == "write"


def test_a_value_that_no_step_gave_is_assumed_from_the_step_before():
    assert producer(call("a", 1, 2), call("z", 3, 4), USE) == "z?"
    parallel = call("z", 1, 2), call("a", 3, 4, after=())
    assert producer(*parallel, USE | {"after": (0, 1)}) == "a?"
    assert producer(USE) == "input"


def test_inside_a_step_a_value_that_no_child_gave_is_its_own_unless_it_is_a_graph():
    inside = {"parent": 0}
    assert producer(call("outer"), OTHER | inside, USE | inside) == "outer"
    assert producer(call("outer"), OTHER_NODE | inside, USE | inside) == "other?"


@pytest.mark.parametrize(
    "between",
    [
        call("route", 1, "use", kind="router"),
        call("try", 1, error="OSError: boom"),
        call("try", 1, ending="paused"),
        call("try", 1, ending="refused"),
    ],
    ids=["router", "raised", "paused", "refused"],
)
def test_a_step_that_handed_nothing_on_is_not_the_step_before(between):
    assert producer(OTHER, between, between, USE) == "other?"


@pytest.mark.parametrize(("given", "accepts"), [(BAD, DAYS), (0, {"type": "string"})])
def test_a_router_that_made_what_it_sent_is_the_producer(given, accepts):
    route = call("route", {"topic": "refunds"}, [{"node": "use", "arg": given}], kind="router")
    assert producer(OTHER, route, call("use", given), accepts=accepts) == "route"


@pytest.mark.parametrize(("kind", "expected"), [("router", "write"), ("agent", "deal")])
def test_a_router_that_deals_out_a_list_only_copies_its_items(kind, expected):
    periods = {"periods": ["ninety"]}
    deal = call("deal", periods, [{"node": "use", "arg": BAD}], kind=kind)
    assert producer(call("write", 1, periods), deal, USE) == expected


@pytest.mark.parametrize(
    ("received", "value", "expected"),
    [
        ({"days": "ninety"}, "ninety", "write"),
        ({"period": "ninety"}, "ninety", "relay"),
        ("ninety", "ninety", "relay"),
        ({"period": ["ninety"]}, ["ninety"], "write"),
        ({"period": []}, [], "relay"),
    ],
    ids=["same key", "other key", "no key", "a list under another key", "an empty list"],
)
def test_a_step_only_copied_what_it_received_under_that_key_or_as_a_collection(
    received, value, expected
):
    gave = {"days": value, "tier": "gold"}
    steps = call("write", 1, received), call("relay", received, gave), call("use", gave)
    assert producer(*steps) == expected


def test_a_step_that_gave_back_its_input_only_copied_it():
    assert producer(call("write", 1, "ninety"), call("relay", "ninety", "ninety"), USE) == "write"


def test_a_step_that_kept_the_keys_and_changed_the_value_wrote_it():
    before, after = {"days": {"from": 1}}, {"days": {"from": 2}}
    assert producer(call("a", 1, before), call("b", before, after), call("use", after)) == "b"


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("many", "write"),
        ([1], "write"),
        ("few", "other?"),
        ([], "other?"),
        (None, "other?"),
        (0.5, "other?"),
    ],
)
def test_under_another_key_only_a_distinctive_value_is_recognised(value, expected):
    steps = call("write", 1, {"period": value}), OTHER, call("use", {"days": value})
    assert producer(*steps) == expected


@pytest.mark.parametrize(
    ("steps", "given"),
    [
        ([call("bare", 1, 0.5)], None),
        ([call("bare", 1, 0.5), OTHER], None),
        ([node("bare", output=None) | {"output": 0.5}, OTHER], None),
        ([OTHER], 0.5),
    ],
    ids=["the step before", "an earlier step", "an earlier node", "the input"],
)
def test_a_common_value_by_itself_counts_only_if_nobody_gave_it_under_its_key(steps, given):
    use = call("use", {"days": 0.5})
    assert producer(*steps, use, given=given) == ("input" if given else "bare")
    keyed = call("keyed", 1, {"days": 0.5, "tier": "gold"})
    assert producer(keyed, *steps, use, given=given) == "keyed"


@pytest.mark.parametrize(("latency_ms", "expected"), [(1.0, "quiet"), (None, "other?")])
def test_a_step_that_is_still_running_has_not_returned_none(latency_ms, expected):
    quiet = call("quiet", 1, latency_ms=latency_ms)
    assert producer(quiet, OTHER, call("use", {"days": None})) == expected


def test_an_item_of_a_list_is_recognised_under_the_lists_key():
    contract = {"properties": {"days": {"items": {"type": "integer"}}}}
    steps = call("write", 1, {"days": 0.5}), call("other", 2, {"rate": 0.5})
    assert producer(*steps, call("use", {"days": [1, 0.5]}), accepts=contract) == "write"


def test_a_value_is_recognised_inside_json_text():
    assert producer(call("write", 1, json.dumps(BAD)), OTHER, USE) == "write"


@pytest.mark.parametrize(
    ("kind", "expected"), [("agent", "inner"), ("tool", "inner"), ("model", "outer")]
)
def test_a_step_that_passed_on_its_childs_value_did_not_write_it(kind, expected):
    children = call("inner", 1, BAD, parent=0, kind=kind), OTHER | {"parent": 0}
    assert producer(call("outer", 1, BAD), *children, USE) == expected


def test_the_innermost_and_latest_child_that_gave_the_value_wrote_it():
    steps = [call("outer", 1, BAD), call("team", 1, BAD, parent=0)]
    steps += [call("first", 1, BAD, parent=1), call("second", 2, BAD, parent=1)]
    assert producer(*steps, USE) == "second"


@pytest.mark.parametrize(("received", "expected"), [(BAD, "write"), (1, "inner")])
def test_a_child_wrote_what_its_parent_had_received_only_if_it_made_it_anew(received, expected):
    steps = call("write", 1, BAD), call("outer", BAD, BAD), call("inner", received, BAD, parent=1)
    assert producer(*steps, USE) == expected


def test_a_model_call_speaks_for_the_agent_that_made_it():
    inside = {"parent": 0}
    model = call("model", 1, BAD, kind="model")
    assert producer(call("outer"), model | inside, USE | inside) == "outer"
    assert producer(model, USE) == "model"


def test_a_field_is_followed_out_of_a_parent_that_received_it_in_another_shape():
    first = {"ticket": BAD | {"id": 1}}
    steps = [call("write", 1, BAD), call("wrap", BAD, first), call("outer", {"all": first})]
    assert producer(*steps, call("use", first, parent=2), accepts=under("ticket")) == "write"


def test_a_node_of_a_subgraph_receives_only_what_the_subgraph_did():
    steps = node("write", BAD), node("team", input={}), OTHER_NODE | {"parent": 1}
    assert producer(*steps, USE | {"parent": 1}) == "other?"


def test_every_reader_of_a_chain_of_copies_names_the_same_writer():
    steps = chain(call("write", 1, BAD), *[call("use", BAD, BAD)] * 4)
    verdict = Monitor().diagnose(run_of(steps), agents={"use": agent(accepts=DAYS)})
    assert [
        (each.step, each.consumer_step) for each in verdict.checks if each.name == "accepts"
    ] == [(0, reader) for reader in range(1, 5)]


TEXT = {"text": "hello"}
TIERED = TEXT | {"tier": "gold"}


@pytest.mark.parametrize("keys", [(), ("ticket",), ("case", "ticket")])
def test_a_missing_field_is_laid_on_who_built_the_object_at_any_depth(keys):
    def wrapped(value):
        for key in reversed(keys):
            value = {key: value}
        return value

    built, added = call("build", 1, TEXT), call("add", TEXT, TIERED)
    rest = call("wrap", TIERED, wrapped(TIERED)), call("use", wrapped(TIERED))
    assert producer(built, added, *rest, accepts=under(*keys)) == "build"
    assert producer(added, *rest, accepts=under(*keys), given=TEXT) == "add?"


@pytest.mark.parametrize(
    ("received", "expected"),
    [({"text": "hi"}, "build"), (TIERED, "edit"), ({}, "edit")],
    ids=["changed a value", "dropped a key", "received nothing"],
)
def test_a_step_that_kept_every_key_did_not_build_the_object(received, expected):
    steps = call("build", 1, received), call("edit", received, TEXT), call("use", TEXT)
    assert producer(*steps) == expected


def test_a_field_that_is_missing_from_an_untouched_input_is_the_inputs():
    assert producer(call("relay", TEXT, TEXT), call("use", TEXT), given=TEXT) == "input"


def test_a_field_that_is_missing_from_an_object_in_the_state_is_its_last_writers():
    steps = node("build", {"ticket": TEXT}), node("add", {"ticket": TIERED}, {"ticket": TEXT})
    use = node("use", input={"ticket": TIERED})
    assert producer(*steps, OTHER_NODE, use, accepts=under("ticket")) == "add"


USE_STATE = node("use", input=TIERED)


def test_a_key_that_is_missing_from_the_state_is_assumed_from_the_node_that_wrote_least():
    assert producer(node("a", TEXT), node("z", TIERED), USE_STATE) == "z?"
    parallel = node("a", TIERED), node("z", TEXT, after=()), node("m", TEXT, after=())
    assert producer(*parallel, USE_STATE | {"after": (0, 1, 2)}) == "m?"


@pytest.mark.parametrize(
    ("fields", "after", "expected"),
    [({}, (1,), "quiet?"), ({"goto": ("z",)}, (1,), "z?"), ({}, (0,), "z?")],
    ids=["on the way", "it routed", "on another branch"],
)
def test_a_node_that_wrote_nothing_is_likelier_to_have_left_the_key_out(fields, after, expected):
    steps = node("a", TEXT), node("quiet", {}, **fields), node("z", TIERED, after=after)
    assert producer(*steps, USE_STATE) == expected


def test_a_value_is_followed_through_a_step_that_only_parsed_it():
    text = json.dumps(BAD)
    assert producer(call("a", 1, text), call("parse", text, BAD), USE) == "a"
    assert producer(call("a", 1, text), call("parse", text, BAD | {"more": 1}), USE) == "a"


def test_a_node_that_only_chose_the_route_is_not_taken_for_the_writer():
    chooser = call("chooser", {}, None, goto=("use",), writes=())
    assert producer(OTHER_NODE, chooser, call("use", {"stats": 1})) == "other?"
