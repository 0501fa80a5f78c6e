import pickle

from culpable import Monitor, Run, Step, agent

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
