"""An action that runs outside the run refuses the replay, or ends it at once with a gap."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from tests.replay.refunds import gaps_of, says_30_days

from culpable import Monitor, Repair, agent
from culpable._recording import outside

MEND = Repair.output("retrieve", "30 days")
monitor = Monitor(outcome=says_30_days)


def desk(**spec):
    """A pipeline that sends its reply from a thread with no context, and what it has sent."""
    sent = []
    retrieve = agent(name="retrieve")(lambda ticket: "90 days")
    draft = agent(name="draft")(lambda page: f"Policy: {page}")
    send = agent(name="send", **spec)(lambda text: sent.append(text))

    def support(ticket):
        reply = draft(retrieve(ticket))
        with ThreadPoolExecutor(1) as pool:
            pool.submit(send, reply).result()
        return reply

    return support, sent


@pytest.mark.parametrize("spec", [{"effects": True}, {"role": "tool"}])
def test_an_action_that_was_seen_outside_the_run_refuses_the_replay(spec):
    support, sent = desk(**spec)
    verdict = monitor.diagnose(monitor.run(support, "?").run, replay=support, repairs=MEND)
    assert len(sent) == 1
    assert "send was called outside any run while this one went on" in gaps_of(verdict)


def test_for_another_processs_run_the_first_repeat_is_the_last_and_is_a_gap():
    support, sent = desk(effects=True)
    run = monitor.run(support, "?").run
    outside._calls.clear()
    verdict = monitor.diagnose(run, replay=support, repairs=MEND)
    assert len(sent) == 2
    assert "during a replay, and really ran" in gaps_of(verdict)


@pytest.mark.parametrize("spec", [{}, {"role": "tool", "effects": False}])
def test_harmless_work_outside_the_run_does_not_stop_a_replay(spec):
    support, _ = desk(**spec)
    verdict = monitor.diagnose(monitor.run(support, "?").run, replay=support, repairs=MEND)
    assert verdict.cause.basis == "replayed"


def test_an_action_before_or_after_the_run_does_not_stop_a_replay():
    support, _ = desk()
    notify = agent(name="notify", effects=True)(lambda text: None)
    notify("before")
    run = monitor.run(support, "?").run
    notify("after")
    assert monitor.diagnose(run, replay=support, repairs=MEND).cause.basis == "replayed"


def test_an_action_that_a_check_calls_before_the_first_replay_does_not_stop_it():
    support, _ = desk()
    run = monitor.run(support, "?").run
    notify = agent(name="notify", effects=True)(lambda text: None)

    def reports_the_original(checked):
        if checked.id == run.id:
            notify("It is being checked.")
        return says_30_days(checked)

    verdict = Monitor(outcome=reports_the_original).diagnose(run, replay=support, repairs=MEND)
    assert verdict.cause.basis == "replayed"
