"""What a repair that mends the run, and one that does not, do to the verdict."""

import pytest
from tests.model.graph.runs import call, run_of

from culpable import Check, Monitor, Repair, agent
from culpable._attribution.rule import decide
from culpable.testing import ScriptedJudge

FAILS = {"checks": [lambda step: False]}
MENDS = Repair.output("retrieve", {"days": 30})
FUTILE = Repair.output("count", 2)


@pytest.fixture(autouse=True)
def _replayable(monkeypatch):
    monkeypatch.setenv("CULPABLE_REPLAYABLE", "1")


def support(**options):
    def step(name, function):
        return agent(name=name, **options.get(name, {}))(function)

    count = step("count", lambda ticket: 1)
    retrieve = step("retrieve", lambda ticket: {"days": 90})
    draft = step("draft", lambda page: f"You have {page['days']} days.")

    def pipeline(ticket):
        count(ticket)
        return draft(retrieve(ticket))

    return pipeline


def replayed(pipeline, *repairs, judge=None, **options):
    run = Monitor().run(pipeline, "How long?").run
    monitor = Monitor(outcome=lambda run: "30 days" in str(run.output), judge=judge)
    return monitor.diagnose(run, repairs=repairs, **{"replay": pipeline} | options)


def accused(verdict):
    return [(each.agent, each.basis) for each in (verdict.cause, *verdict.secondary) if each]


def excuses(verdict):
    return [(each.agent, each.excuse) for each in verdict.bystanders]


@pytest.mark.parametrize(
    ("repair", "category"),
    [(MENDS, "wrong_output"), (Repair.evidence("draft", {"days": 30}), "wrong_evidence")],
)
def test_a_repair_that_mends_the_run_accuses_a_step_that_no_check_did(repair, category):
    verdict = replayed(support(), repair)
    assert accused(verdict) == [("retrieve", "replayed")]
    assert (verdict.cause.category, verdict.cause.note) == (category, "")
    assert "mends the run" in verdict.cause.reason


@pytest.mark.parametrize("expected", [[], ["<lambda>"]], ids=["accused", "excused"])
def test_a_confirmed_step_keeps_its_charge_and_loses_any_excuse(expected):
    pipeline = support(retrieve=FAILS | {"expected": expected})
    verdict = replayed(pipeline, MENDS, Repair.evidence("draft", {"days": 30}))
    assert (accused(verdict), verdict.bystanders) == ([("retrieve", "replayed")], ())
    assert (verdict.cause.category, verdict.cause.excuse) == ("<lambda>", None)
    assert verdict.cause.note.startswith("replacing the output of retrieve mends the run")


def test_a_futile_repair_clears_its_step_if_another_mends_the_run():
    verdict = replayed(support(count=FAILS), FUTILE, MENDS)
    assert (accused(verdict), excuses(verdict)) == (
        [("retrieve", "replayed")],
        [("count", "replay")],
    )
    assert "does not mend the run" in verdict.bystanders[0].note


def test_a_futile_repair_alone_clears_nobody():
    verdict = replayed(support(count=FAILS), FUTILE)
    assert (accused(verdict), verdict.cause.note) == ([("count", "observed")], "")


def test_a_confirmed_step_does_not_displace_an_earlier_one_that_was_not_tested():
    verdict = replayed(support(count=FAILS | {"role": "router"}), MENDS)
    assert accused(verdict) == [("count", "observed"), ("retrieve", "replayed")]


def test_a_confirmed_step_comes_before_an_earlier_one_with_no_path_to_the_result():
    verdict = replayed(support(count=FAILS), MENDS)
    assert accused(verdict) == [("retrieve", "replayed"), ("count", "observed")]


def test_a_bystander_whose_repair_is_futile_keeps_its_first_excuse():
    verdict = replayed(support(count=FAILS | {"expected": ["<lambda>"]}), FUTILE, MENDS)
    assert excuses(verdict) == [("count", "expected")]


@pytest.mark.parametrize("options", [{}, FAILS], ids=["unchecked", "accused"])
def test_repairs_that_mend_the_run_only_together_are_all_listed(options):
    number = agent(name="number", **options)(lambda ticket: "90")
    unit = agent(name="unit")(lambda ticket: "weeks")
    draft = agent(name="draft")(lambda amount, of: f"{amount} {of}")
    repairs = Repair.output("number", "30"), Repair.output("unit", "days")
    verdict = replayed(lambda ticket: draft(number(ticket), unit(ticket)), *repairs)
    assert accused(verdict) == [("number", "replayed"), ("unit", "replayed")]
    assert verdict.cause.related == (0, 1)


def opinion(mends):
    return ScriptedJudge(generate=lambda prompt, schema: {"reason": "So.", "mends": mends})


@pytest.mark.parametrize(("mends", "expected"), [("yes", [("retrieve", "judged")]), ("no", [])])
def test_without_a_replay_the_judges_opinion_may_accuse(mends, expected):
    assert accused(replayed(support(), MENDS, judge=opinion(mends), replay=None)) == expected


def test_the_judges_opinion_is_noted_on_a_charge_and_outweighs_no_excuse():
    verdict = replayed(support(retrieve=FAILS), MENDS, judge=opinion("yes"), replay=None)
    assert accused(verdict) == [("retrieve", "observed")]
    assert verdict.cause.note.startswith("the judge thinks")

    pipeline = support(retrieve=FAILS | {"expected": ["<lambda>"]})
    verdict = replayed(pipeline, MENDS, judge=opinion("yes"), replay=None)
    assert (verdict.cause, excuses(verdict)) == (None, [("retrieve", "expected")])


@pytest.mark.parametrize(
    ("steps", "writers", "proves"),
    [
        ([call("a", 1, "90 days")], (0,), False),
        ([call("a", 1, "90 days"), call("b", 2, "Regards")], (0, 1), True),
        ([call("a", 1, "So: 90 days"), call("b", 2, "90 days", parent=0)], (1,), False),
        ([call("b", 1, "90 days"), call("a", 2, "90 days", parent=0)], (0,), False),
        ([call("b", 1, "90 days"), call("a", 2, "90 days", parent=0, kind="tool")], (0,), True),
        ([call("b", 1, "So: 90 days"), call("a", 2, "90 days", parent=0)], (0,), True),
        ([call("b", 1), call("a", 2, parent=0)], (0,), True),
        ([call("a", 1, "90 days")], (), True),
    ],
    ids=[
        "the writer",
        "an earlier writer",
        "around the writer",
        "a child that it copied",
        "a tool that it copied",
        "a child that it drew on",
        "no result",
        "no writer",
    ],
)
def test_replacing_the_result_itself_proves_nothing(steps, writers, proves):
    monitor = Monitor(outcome=lambda run: False, judge=opinion("yes"))
    run = run_of(steps, output_from=writers)
    verdict = monitor.diagnose(run, repairs=[Repair.output("a", "30 days")])
    assert accused(verdict) == [("a", "judged")] * proves
    assert any("proves nothing" in gap.reason for gap in verdict.gaps) != proves


def test_removing_the_step_that_wrote_the_result_does_prove_something():
    shorten = agent(name="shorten")(lambda text: text[:8])
    verdict = replayed(lambda ticket: shorten("You have 30 days."), Repair.remove("shorten"))
    assert (accused(verdict), verdict.cause.category) == ([("shorten", "replayed")], "harmful_step")


def repair(step, status, source, category="output"):
    fields = {"method": "repair", "source": source, "category": category}
    return Check(name="repair", step=step, status=status, **fields)


@pytest.mark.parametrize(
    ("checks", "blamed"),
    [
        ([repair(0, "fail", "replay")], 0),
        ([repair(1, "fail", "replay")], None),
        ([repair(1, "fail", "replay", "evidence")], 1),
        ([repair(0, "fail", "model")], 0),
        ([repair(0, "pass", "model")], None),
        ([repair(0, "fail", "model"), repair(0, "pass", "replay")], None),
    ],
)
def test_a_repair_counts_unless_it_wrote_the_result_or_a_replay_refutes_it(checks, blamed):
    cause = decide(run_of([call("a", 1, 2), call("b", 2, 3)]), checks).cause
    assert (cause and cause.step) == blamed
