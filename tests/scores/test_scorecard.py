import json
import pickle
import random
import tracemalloc
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tests.scores.traffic import AGENTS, Request, handing_over, recorded

from culpable import Cause, Monitor, Run, Scorecard, Step, Verdict, agent, read, score
from culpable.testing import ScriptedJudge


def counts(figure):
    return figure.passed, figure.failed, figure.unchecked


def nodes(card):
    return {node.agent: counts(node.score) for node in card.nodes}


def edges(card):
    return {edge.place: counts(edge.contract) for edge in card.edges}


def bare(number, *steps, status="unchecked", cause=None, **fields):
    steps = tuple(Step(index=at, **each) for at, each in enumerate(steps))
    return Verdict(status=status, cause=cause, run=Run(id=f"{number:06}", steps=steps, **fields))


def test_a_drifted_word_lowers_the_edge_and_the_path_while_every_node_holds():
    card = score(recorded(40), recorded(40, drifted=1, seed=1))
    assert nodes(card) == {
        "triage": (80, 0, 0),
        "route": (0, 0, 80),
        "billing": (20, 0, 0),
        "technical": (60, 0, 0),
    }
    assert edges(card)["triage -> route"] == (60, 20, 0)
    assert [(path.place, counts(path.score)) for path in card.paths] == [
        ("triage > route > technical", (40, 20, 0)),
        ("triage > route > billing", (20, 0, 0)),
    ]
    (cause,) = card.causes
    assert (cause.place, cause.field, cause.count) == ("triage -> route", "category", 20)
    assert "refund_issue" in cause.reason


def test_every_figure_leads_to_the_latest_runs_that_show_it():
    verdicts = recorded(40, drifted=0.8)
    failed = [each.run.id for each in verdicts if each.status == "attributed"]
    latest = tuple(failed[::-1][:5])
    card = score(verdicts)
    assert card.causes[0].runs == card.overall.failed_runs == latest
    assert card.edges[0].contract.failed_runs == card.edges[0].fields[0].runs == latest
    assert not set(card.edges[0].contract.passed_runs) & set(failed)


def test_the_interval_is_wilsons():
    card = score(bare(n, status="passed" if n < 81 else "unexplained") for n in range(263))
    assert card.overall.interval == pytest.approx((0.2553, 0.3662), abs=1e-4)  # Newcombe, 1998.


def test_a_check_without_an_answer_is_neither_pass_nor_fail():
    step = agent(name="draft", checks=[lambda step: True, lambda step: step.input])(lambda x: x)
    card = score(Monitor().run(step, answer) for answer in (True, True, False, None))
    assert nodes(card) == {"draft": (2, 1, 1)}
    assert counts(card.overall) == (2, 1, 1)
    assert card.overall.rate == 2 / 3


def test_an_error_counts_against_the_step_that_raised_it_and_not_its_parent():
    child = agent(name="child")(lambda: 1 / 0)
    parent = agent(name="parent")(lambda: child())
    verdicts = []
    with pytest.raises(ZeroDivisionError):
        Monitor(on_verdict=verdicts.append).run(parent)
    assert nodes(score(verdicts)) == {"parent": (0, 0, 1), "child": (0, 1, 0)}


def test_judged_quality_counts_only_the_handoffs_that_have_needs():
    def pipeline(needs):
        first = agent(name="first")(lambda text: {"summary": text + "!"})
        second = agent(name="second", needs=needs)(lambda handed: "done")
        return lambda text: second(first(text))

    judge = ScriptedJudge(lambda question: question.kind != "handoff")
    monitor = Monitor(judge=judge, outcome=lambda run: False)
    assert counts(score(monitor.run(pipeline(None), "hello")).edges[0].judged) == (0, 0, 1)
    card = score(monitor.run(pipeline("Keeps the order number."), "hello"))
    assert counts(card.edges[0].judged) == (0, 1, 0)
    assert nodes(card)["first"] == (0, 0, 1)


def test_a_producer_whose_field_was_only_copied_on_has_an_edge_with_passes_too():
    triage = agent(name="triage")(lambda n: {"category": "billing" if n else "refund_issue"})
    enrich = agent(name="enrich")(lambda request: request | {"tier": "gold"})
    route = agent(name="route", accepts=Request)(lambda request: None)
    card = score(Monitor().run(lambda n: route(enrich(triage(n))), n) for n in range(10))
    assert edges(card)["triage -> route"] == (9, 1, 0)
    assert edges(card)["enrich -> route"] == (10, 0, 0)


def test_a_bad_input_is_an_edge_from_the_input():
    route = agent(name="route", accepts=Request)(lambda request: None)
    card = score(Monitor().run(route, {"category": each}) for each in ("billing", "x", "billing"))
    assert edges(card) == {"input -> route": (2, 1, 0)}
    assert card.causes[0].place == "input -> route"


def test_causes_are_ranked_and_name_the_reviewer_that_missed_them():
    retrieve = agent(name="retrieve", checks=[lambda s: s.output["days"] == 30])(
        lambda n: {"days": 90 if n < 3 else 30, "n": n}
    )
    comply = agent(name="comply", checks=[lambda s: s.input["n"] not in (0, 1, 9)])(lambda p: "ok")
    card = score(Monitor().run(lambda n: comply(retrieve(n)), n) for n in range(10))
    assert [(c.place, c.count, c.share) for c in card.causes] == [
        ("retrieve", 3, 0.75),
        ("comply", 1, 0.25),
    ]
    assert [(each.name, each.count) for each in card.causes[0].missed_by] == [("comply", 2)]


def test_unexplained_runs_are_one_row_with_their_suspects():
    result = Monitor(outcome=lambda run: False).run(agent(name="only")(lambda: "text"))
    (row,) = score(result).causes
    assert (row.kind, row.count, row.suspects[0].name) == ("unexplained", 1, "only")


def test_latency_and_tokens_include_the_calls_inside_a_step():
    call = {"agent": "gpt", "kind": "model", "parent": 0, "tokens_in": 7, "model": "mini"}
    card = score(
        bare(n, {"agent": "draft", "latency_ms": n}, call | {"tokens_out": n}, latency_ms=2 * n)
        for n in range(1, 101)
    )
    usage = card.nodes[0].usage
    assert (usage.p50_ms, usage.p95_ms) == pytest.approx((50, 95), rel=0.01)
    assert (usage.tokens_in, usage.tokens_out) == (700, 5050)
    assert usage.slowest_runs == usage.costliest_runs == ("000100", "000099", "000098")
    assert card.paths[0].usage.tokens_out == card.usage.tokens_out == 5050
    assert card.usage.p50_ms == pytest.approx(100, rel=0.01)
    assert card.nodes[0].versions[0].name == "mini"


def test_parallel_branches_and_loops_of_any_length_are_one_route():
    def run(number, branches, rounds):
        steps = [{"agent": "plan"}, *({"agent": name, "after": (0,)} for name in branches)]
        return bare(number, *steps, *({"agent": "draft", "after": (2 + n,)} for n in range(rounds)))

    card = score(run(0, "ab", 2), run(1, "ba", 7), run(2, "ba", 1))
    assert [(path.place, path.runs) for path in card.paths] == [
        ("plan > a > b > draft*", 2),
        ("plan > a > b > draft", 1),
    ]


def test_a_renamed_agent_is_one_node():
    card = score(bare(0, {"agent": "triage"}), bare(1, {"agent": "sort", "aliases": ("triage",)}))
    assert nodes(card) == {"sort": (0, 0, 2)}
    assert [path.runs for path in card.paths] == [2]


def test_a_store_its_runs_and_its_verdicts_give_one_scorecard(tmp_path):
    live = score(recorded(20, drifted=0.5, record=tmp_path))
    assert score(tmp_path) == score(read(tmp_path)) == live
    assert live != score(recorded(20))


def test_bare_runs_are_scored_under_the_agents_given():
    runs = [each.run for each in handing_over([{"category": "billing"}, {"category": "x"}])]
    assert edges(score(runs)) == {"triage -> route": (0, 0, 2)}
    assert edges(score(runs, agents=AGENTS)) == {"triage -> route": (1, 1, 0)}


def test_something_that_is_no_run_is_refused_by_name():
    with pytest.raises(TypeError, match="not dict"):
        score([{"id": "1"}])


def test_no_runs_give_an_empty_scorecard():
    assert (score().runs, score().overall.rate, score().drift(score())) == (0, None, ())


VALUES = st.recursive(
    st.sampled_from([None, True, 1, 77, 1.5, "a", "b", "id-1234", "Some prose.", "<culpable:cut>"]),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(["x", "y", "id", "1234", "text"]), inner, max_size=3)
    ),
    max_leaves=6,
)
STEPS = st.fixed_dictionaries(
    {
        "agent": st.sampled_from("abc"),
        "input": VALUES,
        "output": VALUES,
        "latency_ms": st.sampled_from([None, 0, 3, 3.0, 8.5, -1]),
        "tokens_in": st.sampled_from([None, 5]),
    }
)


@settings(max_examples=60)
@given(
    st.lists(st.tuples(st.integers(0, 9), st.lists(STEPS, max_size=3)), max_size=12), st.randoms()
)
def test_any_split_in_any_order_merges_to_the_same_scorecard(runs, dice):
    verdicts = [bare(number, *steps) for number, steps in runs]
    whole = score(verdicts)
    dice.shuffle(verdicts)
    cut = dice.randint(0, len(verdicts))
    assert score(verdicts[cut:]) + score(verdicts[:cut]) == whole
    assert sum(map(score, verdicts), score()).to_dict() == whole.to_dict()
    assert Scorecard.from_dict(json.loads(json.dumps(whole.to_dict()))) == whole


def unbounded(count):
    """Runs in which every name, key, word and category is new."""
    for n in range(count):
        word = "".join(random.Random(n).choices("ghijklmnop", k=12))
        cause = Cause(kind="step", agent="plan", step=0, category=word)
        plan = {"agent": "plan", "output": {"word": word, "by": {word: 1}}}
        yield bare(n, plan, {"agent": f"worker-{n}"}, status="attributed", cause=cause)


def test_rows_past_the_limit_fold_together_and_still_merge_exactly():
    verdicts = list(unbounded(2100))
    card = score(verdicts)
    assert nodes(card) == {"plan": (0, 2100, 0), "worker-#": (0, 0, 2100)}
    assert [(each.place, each.count) for each in card.causes] == [("plan", 2100)]
    assert score(verdicts[1::2]) + score(verdicts[::2]) == card
    assert len(json.dumps(card.to_dict())) < 10_000


def test_a_scorecard_keeps_no_payloads():
    tracemalloc.start()
    card = score(handing_over({"text": f"{n} " + "words " * 1700} for n in range(1000)))
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert card.runs == 1000
    assert held < 1_000_000  # The runs are over 10 MB.
    assert "words words" not in json.dumps(card.to_dict())


def test_adding_changes_neither_scorecard_and_they_pickle():
    one, other = score(recorded(6)), score(recorded(6, drifted=1))
    before = pickle.loads(pickle.dumps((one, other)))
    assert (one + other + one).runs == 18
    assert (one, other) == before


def test_a_scorecard_in_format_1_still_opens():
    saved = Scorecard.from_dict(json.loads((Path(__file__).parent / "format-1.json").read_text()))
    assert edges(saved)["triage -> route"] == (40, 0, 0)
    assert score(recorded(40)).drift(saved) == ()
    assert score(recorded(40, drifted=1)).drift(saved)[0].value == "refund_issue"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"culpable_scorecard": 2}, "Upgrade culpable"),
        ({"culpable_scorecard": None}, "no scorecard"),
        ({"counts": None}, "damaged"),
        ({"counts": {"nodes": {"level": 0, "rows": [[[], {}]]}}}, "damaged"),
        ({"counts": {"statuses": {"level": 0, "rows": [[["passed"], {"count": "3"}]]}}}, "damaged"),
    ],
)
def test_a_scorecard_that_cannot_be_used_says_why(change, message):
    with pytest.raises(ValueError, match=message):
        Scorecard.from_dict(score().to_dict() | change)


def test_names_stay_text_in_the_terminal():
    name = "evil\x1b[2J\nNODES"
    cause = Cause(kind="step", agent=name, step=0, category=name, reason=name)
    text = str(score(bare(0, {"agent": name}, status="attributed", cause=cause)))
    assert "\x1b" not in text
    assert text.count("\nNODES") == 1


def failing_with(reasons):
    causes = (Cause(kind="step", agent="a", step=0, reason=each) for each in reasons)
    return [bare(n, {"agent": "a"}, status="attributed", cause=c) for n, c in enumerate(causes)]


def test_a_cause_gives_its_commonest_reason_and_counts_the_others():
    card = score(failing_with(["connection refused"] * 20 + ["quota exceeded"]))
    assert card.causes[0].reason == "connection refused"
    lines = {line.strip() for line in str(card).splitlines()}
    assert lines >= {"connection refused (20 runs)", "quota exceeded (1 run)", "see 000019 000018"}


def test_many_reasons_that_differ_in_a_number_count_as_one():
    card = score(failing_with([f"no order {n}" for n in range(100)] + ["quota exceeded"] * 30))
    counted = [(each.name, each.count) for each in card.causes[0].reasons]
    assert counted == [("no order #", 100), ("quota exceeded", 30)]


def test_the_commonest_of_countless_reasons_is_found_in_any_order():
    rare = [f"no word {'x' * n}" for n in range(150)]
    verdicts = failing_with(["connection refused"] * 100 + rare)
    card = score(verdicts)
    assert card.causes[0].reason == "connection refused"
    assert "connection refused (an example: the reasons were not counted)" in str(card)
    assert score(verdicts[200:]) + Scorecard.from_dict(score(verdicts[:200]).to_dict()) == card


NEVER = "Never refund an order that has shipped."


def breaking(rules):
    """Runs in which a judge found these rules broken, and categorised that at random."""
    for number, rule in enumerate(rules):
        cause = Cause(kind="step", agent="refunds", step=0, category=f"c{number % 3}", rule=rule)
        yield bare(number, {"agent": "refunds"}, status="attributed", cause=cause)


def test_runs_that_break_one_sentence_of_a_prompt_are_one_cause():
    long = "Ask first. " * 40
    card = score(breaking([NEVER] * 6 + [NEVER.replace(" ", "\n "), long + "A", long + "B"]))
    card = Scorecard.from_dict(json.loads(json.dumps(card.to_dict())))
    assert [(each.rule, each.count) for each in card.causes] == [
        (NEVER, 7),
        (long + "A", 1),
        (long + "B", 1),
    ]
    assert len({each.fingerprint for each in card.causes}) == 3
    assert card.causes[0].fingerprint == next(breaking([NEVER])).fingerprint
    assert f'refunds, rule "{NEVER}": 7 runs' in str(card)


def test_each_rule_that_is_newly_broken_is_drift():
    healthy = score(bare(number, {"agent": "refunds"}) for number in range(60))
    found = score(breaking([NEVER, "Ask first."] * 30)).drift(healthy)
    assert {each.message for each in found} == {
        f'breaking the rule "{NEVER}" is a new cause',
        'breaking the rule "Ask first." is a new cause',
    }
