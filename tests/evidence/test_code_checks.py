import dataclasses
import pickle

from culpable import Check, Monitor, Run, Signal, Step, agent, grounded

KEY = "sk-proj-" + "a1B2c3D4e5F6" * 4


def test_what_a_check_is_given_pickles_as_a_plain_record():
    copies = []

    def keep(record):
        copies.append(pickle.loads(pickle.dumps(record)))
        return True

    shout = agent(name="shout", checks=[keep])(str.upper)
    result = Monitor(outcome=keep).run(shout, "hello")
    step, run = copies
    assert (type(step), type(run)) == (Step, Run)
    assert step == result.run.steps[0]
    assert (run.id, run.output, run.steps) == (result.run_id, "HELLO", (step,))


def test_a_check_that_fails_only_on_a_secret_gives_no_reason():
    def hides_keys(step):
        assert KEY not in step.output, f"it shows {step.output[::-1]}"
        return True

    leak = agent(name="leak", checks=[hides_keys])(lambda: f"Use {KEY}")
    cause = Monitor().run(leak).verdict.cause
    assert cause.agent == "leak"
    assert cause.reason.endswith("lies in a value that was cut or redacted")


def test_a_saved_run_does_not_fail_on_a_placeholder_inside_one_of_its_steps():
    look_up = agent(name="look_up")(lambda: {"keys": [KEY]})
    saved = Run.from_dict(Monitor().run(look_up).run.to_dict())
    monitor = Monitor(outcome=lambda run: run.steps[0].output["keys"][0].startswith("sk-"))
    verdict = monitor.diagnose(saved)
    assert verdict.status == "unchecked"
    assert "it read a value that was cut or redacted" in [gap.reason for gap in verdict.gaps]


def test_an_outcome_check_cannot_change_the_record():
    problem = {"path": "items", "expected": "a text", "got": ["lamp"]}
    failure = {"name": "imported", "status": "fail", "step": 0, "problems": [problem]}
    saved = Run(
        id="1",
        input=["lamp"],
        output=["lamp"],
        metadata={"items": ["lamp"]},
        context=["lamp"],
        steps=(Step(index=0, agent="list", input=["lamp"], output=["lamp"]),),
        checks=(Check.from_dict(failure),),
        signals=(Signal(kind="basket", value=["lamp"]),),
    )
    before = saved.to_dict()

    def empties_everything(run):
        lists = [run.input, run.output, run.metadata["items"], run.context, run.signals[0].value]
        lists += [run.steps[0].input, run.steps[0].output, run.checks[0].problems[0].got]
        for items in lists:
            items.remove("lamp")
        return True

    verdict = Monitor(outcome=empties_everything).diagnose(saved)
    assert [check.status for check in verdict.checks if check.name == "outcome"] == ["pass"]
    assert saved.to_dict() == before


def test_a_saved_run_does_not_fail_on_a_placeholder_in_its_context():
    saved = Run(id="1", context={"key": "<culpable:redacted>"})
    verdict = Monitor(outcome=lambda run: run.context["key"].startswith("sk-")).diagnose(saved)
    assert verdict.status == "unchecked"


def test_a_precondition_gets_a_copy_of_the_metadata():
    def is_for_a_customer(step, run):
        return run.metadata.pop("customer") == "Ada"

    refund = agent(name="refund", requires=[is_for_a_customer])(lambda amount: "Paid.")
    with Monitor().start("support", metadata={"customer": "Ada"}) as live:
        assert [refund(20), refund(30)] == ["Paid.", "Paid."]
    assert live.verdict.run.metadata == {"customer": "Ada"}


def test_what_a_check_is_given_works_with_the_functions_of_dataclasses():
    def has_a_grounded_answer(step):
        assert Step(**dataclasses.asdict(step)).output == step.output
        return grounded(dataclasses.replace(step, output=step.output["answer"]))

    @agent(checks=[has_a_grounded_answer])
    def quote(price):
        return {"answer": f"It costs {price}.", "draft": "It costs $999."}

    assert Monitor().run(quote, "$125").verdict.status == "passed"
