"""What one run hid stays hidden in its thread's later turns and in comments, in any process."""

import json
import os
import subprocess
import sys
import uuid

import pytest
from opentelemetry.sdk.trace import TracerProvider

from culpable import Monitor, Signal, agent, read
from culpable.testing import ScriptedJudge
from culpable_adapters.otel import VerdictProcessor

HIDDEN = "<culpable:redacted>"

FIRST_TURN = """
import sys
from culpable import Monitor, agent

folder, thread, secret = sys.argv[1:]
with Monitor(record=folder).start("chat", f"Use {secret}", thread=thread or None) as result:
    agent(name="log_in")(lambda user, password: "done")("ada", secret)
print(result.run_id)
"""


def fresh():
    return uuid.uuid4().hex[:14]


def turn(monitor, thread, text):
    with monitor.start("chat", text, thread=thread) as result:
        agent(name="echo")(lambda text: text)(text)
    return result.run


def first_turn(monitor, thread, secret):
    with monitor.start("chat", f"Use {secret}", thread=thread) as result:
        agent(name="log_in")(lambda user, password: "done")("ada", secret)
    return result.run


def first_turn_elsewhere(folder, thread, secret):
    command = [sys.executable, "-c", FIRST_TURN, folder, thread, secret]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()


def stored(folder):
    return "".join(path.read_text(errors="replace") for path in files_in(folder))


def files_in(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


def test_a_later_turn_hides_it_with_no_store_and_another_thread_does_not():
    monitor, thread, secret = Monitor(), fresh(), fresh()
    first_turn(monitor, thread, secret)
    turn(monitor, thread, "Thanks")
    assert turn(monitor, thread, f"I said {secret}").output == f"I said {HIDDEN}"
    assert turn(monitor, fresh(), f"Order {secret}").output == f"Order {secret}"


@pytest.mark.parametrize("tail", ["", ' "horse" b\u00e4ttery!'], ids=["a word", "with spaces"])
def test_a_later_turn_hides_what_another_process_hid(tmp_path, tail):
    monitor, thread, secret = Monitor(record=tmp_path), fresh(), fresh() + tail
    first_turn_elsewhere(tmp_path, thread, secret)
    turn(monitor, thread, "Thanks")
    padding = "and so on " * 100
    run = turn(monitor, thread, json.dumps({"said": f"{padding}\n{secret}."}))
    assert json.loads(run.output) == {"said": f"{padding}\n{HIDDEN}."}
    assert secret[:14] not in stored(tmp_path)
    assert len(list(read(tmp_path))) == 3


def test_a_violation_does_not_log_what_another_process_hid(tmp_path, caplog):
    thread, secret = fresh(), fresh()
    first_turn_elsewhere(tmp_path, thread, secret)
    with Monitor(record=tmp_path).start("chat", thread=thread):
        agent(name="count", returns=int)(lambda: f"not {secret}")()
    assert "handoff_violation" in caplog.text
    assert secret not in caplog.text


@pytest.mark.parametrize("thread", ["", "one"])
def test_a_comment_hides_what_another_process_hid(tmp_path, thread):
    secret, judge = fresh(), ScriptedJudge()
    run_id = first_turn_elsewhere(tmp_path, thread and fresh(), secret)
    monitor = Monitor(record=tmp_path, judge=judge)
    verdict = monitor.feedback(run_id, rating=False, comment=f"It refused '{secret}'!")
    assert verdict.signals[-1].value == f"It refused '{HIDDEN}'!"
    assert secret not in stored(tmp_path) + repr(judge.questions)


def test_a_comment_on_a_run_in_hand_hides_it():
    monitor, secret = Monitor(), fresh()
    comment = Signal(kind="comment", value=f"{secret} was right")
    verdict = monitor.diagnose(first_turn(monitor, None, secret), signals=[comment])
    assert verdict.signals[-1].value == f"{HIDDEN} was right"


def test_digests_say_nothing_outside_their_store_and_thread(tmp_path):
    secret, thread = fresh(), fresh()
    places = [("a", thread), ("b", thread), ("a", fresh())]
    runs = [first_turn(Monitor(record=tmp_path / at), on, secret) for at, on in places]
    assert len({run.secret_digests[-1] for run in runs}) == 3
    if os.name == "posix":
        assert not (tmp_path / "a" / "secrets.key").stat().st_mode & 0o007


def test_a_store_with_no_secrets_gets_no_key(tmp_path):
    assert turn(Monitor(record=tmp_path), fresh(), "Hello").secret_digests == ()
    assert not (tmp_path / "secrets.key").exists()


def test_threads_that_are_named_by_tokens_stay_apart():
    tokens = ["ghp_" + uuid.uuid4().hex + "aB3x" for _ in range(2)]
    threads = [turn(Monitor(), token, "Hello").thread for token in tokens]
    assert len(set(threads)) == 2
    assert not any(token in thread for token in tokens for thread in threads)


def test_a_later_trace_of_a_session_and_a_comment_on_it_hide_it(tmp_path):
    thread, secret, provider = fresh(), fresh(), TracerProvider(shutdown_on_exit=False)
    monitor = Monitor(record=tmp_path)
    provider.add_span_processor(VerdictProcessor(monitor))
    for given in (json.dumps({"password": secret}), f"I said {secret}"):
        attributes = {"openinference.span.kind": "AGENT", "session.id": thread}
        attributes |= {"input.value": given, "output.value": "Done."}
        provider.get_tracer("shop").start_span("desk", attributes=attributes).end()
        provider.force_flush()
    first, second = sorted(read(tmp_path), key=lambda run: run.id)
    monitor.feedback(first.id, comment=f"Is {secret} wrong?")
    assert second.input == f"I said {HIDDEN}"
    assert first.secret_digests
    assert secret not in stored(tmp_path)


def fill(monitor, threads):
    for _ in range(threads):
        turn(monitor, fresh(), {"api_keys": [fresh() for _ in range(50)]})


def test_other_threads_do_not_crowd_out_the_digests_of_an_idle_one(tmp_path):
    monitor, thread, secret = Monitor(record=tmp_path, record_limit=10_000_000), fresh(), fresh()
    first_turn_elsewhere(tmp_path, thread, secret)
    fill(monitor, threads=300)
    assert turn(monitor, thread, secret).output == HIDDEN


def test_a_thread_in_use_keeps_its_digests_after_its_first_turn_was_pruned(tmp_path):
    monitor, thread, secret = Monitor(record=tmp_path, record_limit=200_000), fresh(), fresh()
    first = first_turn_elsewhere(tmp_path, thread, secret)
    for _ in range(40):
        turn(monitor, thread, "Still here")
        fill(monitor, threads=5)
    assert first not in {run.id for run in read(tmp_path)}
    assert turn(monitor, thread, secret).output == HIDDEN


def test_the_digests_of_idle_threads_go_with_their_runs(tmp_path):
    fill(Monitor(record=tmp_path, record_limit=200_000), threads=400)
    assert len(files_in(tmp_path / ".secrets")) < 200
    assert sum(path.stat().st_size for path in files_in(tmp_path)) <= 200_000
