import asyncio
import contextlib
import json
import logging
from concurrent.futures import ThreadPoolExecutor

import pytest
from tests.replay.refunds import CURRENT, STALE, desk, gaps_of, says_30_days

from culpable import Monitor, Repair, agent, in_run, read

MEND = Repair.output("retrieve", [CURRENT])
retrieve = agent(name="retrieve")(lambda ticket: [STALE])
draft = agent(name="draft")(lambda pages: f"You have {pages[0]['days']} days.")


def replayed(pipeline, *repairs, **options):
    monitor = Monitor(outcome=says_30_days)
    run = monitor.run(pipeline, "hello").run
    return monitor.diagnose(run, replay=pipeline, repairs=repairs or [MEND], **options)


def counted(name, **spec):
    calls = []
    return agent(name=name, **spec)(lambda value: calls.append(value) or f"{name} done"), calls


def test_a_step_with_effects_gives_its_recorded_output_whatever_its_new_input():
    send, sent = counted("send", effects=True)

    @agent
    def deliver(text):
        with ThreadPoolExecutor() as pool:
            return f"{text} {pool.submit(in_run(send), text).result()}"

    verdict = replayed(lambda ticket: deliver(draft(retrieve(ticket))))
    assert verdict.cause.basis == "replayed"
    assert sent == ["You have 90 days."]


@pytest.mark.parametrize("caught", [Exception, BaseException])
@pytest.mark.parametrize("spec", [{"effects": True}, {"role": "tool"}])
def test_a_step_that_may_not_run_and_has_no_record_ends_the_replay(spec, caught):
    pay, paid = counted("pay", **spec)

    def support(ticket):
        text = draft(retrieve(ticket))
        if "30" in text:
            with contextlib.suppress(caught):
                pay(text)
        return text

    verdict = replayed(support)
    assert (paid, verdict.status) == ([], "unexplained")
    assert "at pay" in gaps_of(verdict)
    assert "no recorded output" in gaps_of(verdict)


def test_a_tool_repeats_itself_on_the_same_input_and_never_runs():
    lookup, calls = counted("lookup", role="tool")
    answer = agent(name="answer")(lambda pages: f"{lookup('order')}: {pages[0]['days']} days")
    assert replayed(lambda ticket: answer(retrieve(ticket))).cause.agent == "retrieve"
    assert calls == ["order"]


@pytest.mark.parametrize(("effects", "status"), [(None, "unexplained"), (False, "attributed")])
def test_a_tool_runs_on_new_input_only_if_it_is_free_of_effects(effects, status):
    lookup, calls = counted("lookup", role="tool", effects=effects)
    answer = agent(name="answer")(lambda pages: f"{lookup(pages)}: {pages[0]['days']} days")
    assert replayed(lambda ticket: answer(retrieve(ticket))).status == status
    assert ([CURRENT] in calls) is (effects is False)


def test_a_tool_that_raised_raises_the_same_again():
    calls = []

    @agent(role="tool")
    def search(query):
        calls.append(query)
        raise TimeoutError("no answer")

    def support(ticket):
        try:
            return draft(search(ticket))
        except TimeoutError as error:
            return draft([{"days": str(error)}])

    verdict = replayed(support, Repair.output("search", [CURRENT]))
    assert (verdict.cause.agent, verdict.cause.basis, len(calls)) == ("search", "replayed", 1)


def test_effects_declared_only_at_diagnosis_are_honoured():
    send, sent = counted("send")

    def support(ticket):
        text = draft(retrieve(ticket))
        send(text)
        return text

    replayed(support, agents={"send": agent(effects=True)})
    assert len(sent) == 1


def test_evidence_does_not_make_a_step_with_effects_run():
    send, sent = counted("send", effects=True)
    replayed(lambda ticket: send({"text": ticket}), Repair.evidence("send", {"text": "30 days"}))
    assert len(sent) == 1


def test_a_pipeline_that_starts_its_own_run_is_not_stored_logged_or_let_loose(tmp_path, caplog):
    send, sent = counted("send", effects=True)
    verdicts = []
    monitor = Monitor(outcome=says_30_days, record=tmp_path, on_verdict=verdicts.append)

    def handle(ticket):
        with monitor.start("ticket", input=ticket) as result:
            result.output = draft(retrieve(ticket))
            send(result.output)
        return result

    run = handle("hello").run
    caplog.clear()
    with caplog.at_level(logging.DEBUG, logger="culpable"):
        verdict = monitor.diagnose(run, replay=handle, repairs=[MEND])
    assert verdict.cause.agent == "retrieve"
    assert (len(sent), len(verdicts), len(list(read(tmp_path))), caplog.records) == (1, 1, 1, [])


async def test_a_task_that_outlives_the_replay_still_cannot_act():
    send, sent = counted("send", effects=True)
    tasks, go = [], asyncio.Event()

    async def later(text):
        await go.wait()
        send(text)

    async def support(ticket):
        text = draft(retrieve(ticket))
        tasks.append(asyncio.create_task(later(text)))
        return text

    monitor = Monitor(outcome=says_30_days)
    run = (await monitor.arun(support, "hello")).run
    await monitor.adiagnose(run, replay=support, repairs=[MEND])
    go.set()
    await asyncio.gather(*tasks, return_exceptions=True)
    assert len(tasks) > 1
    assert sent == ["You have 90 days."]


def test_a_repair_that_sends_the_pipeline_round_for_ever_is_stopped():
    def support(ticket):
        pages = retrieve(ticket)
        while "30" in (text := draft(pages)):
            pass
        return text

    assert "without ending" in gaps_of(replayed(support))


def test_a_redacted_argument_is_never_injected():
    keys = []

    def support(ticket, api_key):
        keys.append(api_key)
        return draft(retrieve(ticket))

    monitor = Monitor(outcome=says_30_days)
    run = monitor.run(support, "hello", "sk-123456").run
    verdict = monitor.diagnose(run, replay=support, repairs=[MEND])
    assert "'api_key' was redacted" in gaps_of(verdict)
    verdict = monitor.diagnose(run, replay=lambda: support("hello", "sk-123456"), repairs=[MEND])
    assert verdict.cause.agent == "retrieve"
    assert set(keys) == {"sk-123456"}


@pytest.mark.parametrize(("role", "status"), [("agent", "attributed"), ("tool", "unexplained")])
def test_a_redacted_output_is_never_injected(role, status):
    seen = []
    login = agent(name="login", role=role)(lambda user: {"password": "hunter22"})

    def support(ticket):
        seen.append(login(ticket)["password"])
        return draft(retrieve(ticket))

    assert replayed(support).status == status
    assert set(seen) == {"hunter22"}


def test_nothing_is_replayed_unasked():
    support, calls = desk()
    monitor = Monitor(outcome=says_30_days)
    run = monitor.run(support, "hello").run
    monitor.diagnose(run)
    assert "pass replay=" in gaps_of(monitor.diagnose(run, repairs=[MEND]))
    assert set(calls.values()) == {1}


def test_a_tool_that_only_an_imported_chat_shows_is_never_run_again(tmp_path):
    booked = []
    call = {"id": "c1", "type": "function", "function": {"name": "hold_seat", "arguments": "{}"}}
    chat = [
        {"role": "user", "content": "A seat, please."},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c1", "content": "14C"},
        {"role": "assistant", "content": "You have 41C."},
    ]
    (tmp_path / "chat.json").write_text(json.dumps({"messages": chat}))
    (run,) = read(tmp_path / "chat.json")
    verdict = Monitor(outcome=lambda run: False).diagnose(
        run, replay=lambda request: booked.append("14C"), repairs=[Repair.remove(0)]
    )
    assert booked == []
    assert "hold_seat is known only from a trace" in str(verdict.gaps)
