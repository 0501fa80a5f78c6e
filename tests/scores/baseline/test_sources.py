import json
import re
import tracemalloc
from pathlib import Path

import pytest
from tests.scores.baseline.claims import departures, disliked, good, runs
from tests.scores.traffic import handing_over, recorded

from culpable import Monitor, agent, read, score
from culpable._cli import main
from culpable._io.formats.chat import run_of

DRIFTED = {"triage": lambda output: output | {"kind": "flood"}}


def reasons(baseline):
    (result,) = runs(1, 500, Monitor(baseline=baseline), **DRIFTED)
    return [each.reason for each in result.verdict.warnings]


def test_every_form_of_a_baseline_teaches_the_same(tmp_path):
    results = runs(40, 0, Monitor(record=tmp_path / "runs"))
    card = score(results)
    (saved := tmp_path / "card.json").write_text(json.dumps(card.to_dict()))
    assert "in 40 good runs" in reasons(results)[0]
    halves = [score(results[:15]), results[15:]]
    for form in (tmp_path / "runs", read(tmp_path / "runs"), card, saved, card.to_dict(), halves):
        assert reasons(form) == reasons(results)


def test_a_scorecard_of_the_first_release_serves_for_what_it_holds():
    monitor = Monitor(baseline=Path(__file__).parents[2] / "scores" / "format-1.json")
    assert departures(monitor.diagnose(recorded(1)[0].run)) == []
    run = next(handing_over([{"category": "refund_issue", "id": "T-1-100"}])).run
    assert "'refund_issue'; in 40 good runs" in departures(monitor.diagnose(run))[0].reason


def test_too_few_runs_are_said_to_be_so_and_accuse_nobody(events):
    (result,) = runs(1, 500, Monitor(baseline=runs(5), outcome=lambda run: True), **DRIFTED)
    assert (result.verdict.status, result.verdict.warnings) == ("passed", ())
    assert "there are 5 good runs, and it takes 20" in result.verdict.gaps[0].reason
    assert "too few runs" in events("fault")[0].reason


def test_a_baseline_of_another_application_is_said_to_be_so():
    verdict = Monitor(baseline=good()).run(agent(name="translate")(lambda n: n), 1).verdict
    assert verdict.warnings == ()
    assert "no agent in common; the baseline has assess, " in verdict.gaps[0].reason


def test_what_is_no_baseline_is_refused_by_name(tmp_path):
    with pytest.raises(TypeError, match=r"baseline takes .* not int"):
        Monitor(baseline=3)
    with pytest.raises(ValueError, match="baseline: it is no scorecard"):
        Monitor(baseline={"a": 1})
    with pytest.raises(ValueError, match=r"baseline: .*nowhere"):
        Monitor(baseline=tmp_path / "nowhere")
    damaged = json.loads(json.dumps(good().to_dict()).replace('"positive 9"', '"positive x"'))
    with pytest.raises(ValueError, match="damaged"):
        Monitor(baseline=damaged)


def test_a_word_of_the_baseline_is_redacted_like_any_other():
    monitor = Monitor(baseline=good(), redact=re.compile("theft"))
    (result,) = runs(1, 500, monitor, **DRIFTED)
    for verdict in (result.verdict, disliked(monitor, result.run)):
        assert "'flood'" in str(verdict)
        assert "theft" not in str(verdict)


def searching(monitor, count, every):
    search = agent(name="search", role="tool")(lambda n: [] if n % every == 0 else ["A page."])
    answer = agent(name="answer")(lambda pages: "Here is what we know.")
    return [monitor.run(lambda n: answer(search(n)), n + every) for n in range(count)]


def test_a_sign_that_good_runs_often_show_is_only_a_hint():
    (plain,) = searching(Monitor(), 1, 4)
    assert disliked(Monitor(), plain.run).cause.agent == "search"
    tuned = Monitor(baseline=searching(Monitor(), 60, 4))
    again = Monitor(baseline=searching(tuned, 60, 4))
    for monitor in (tuned, again):
        verdict = disliked(monitor, plain.run)
        assert monitor.diagnose(plain.run).warnings == verdict.warnings == ()
        assert (verdict.status, verdict.suspects[0].agent) == ("unexplained", "search")
    seldom = Monitor(baseline=searching(Monitor(), 60, 60))
    assert disliked(seldom, plain.run).cause.agent == "search"


def test_an_error_that_good_runs_often_recover_from_accuses_nobody():
    def call(number, failed):
        calls = [{"id": "1", "function": {"name": "find", "arguments": "{}"}}]
        result = {"role": "tool", "tool_call_id": "1", "content": "Error: timed out"}
        return [
            {"role": "user", "content": f"Find parcel {number}."},
            {"role": "assistant", "tool_calls": calls},
            result if failed else result | {"content": "In the van."},
            {"role": "assistant", "content": "Anything else?"},
            {"role": "user", "content": "No."},
            {"role": "assistant", "content": "Goodbye."},
        ]

    chats = [run_of(call(number, number % 2 == 0)) for number in range(40)]
    assert [each.category for each in Monitor().diagnose(chats[0]).warnings] == ["Error"]
    verdict = Monitor(baseline=chats).diagnose(chats[0])
    assert (verdict.status, verdict.warnings) == ("unchecked", ())


def test_what_is_learnt_is_the_same_in_any_order_and_does_not_grow_with_the_runs():
    def traffic(count):
        return handing_over({"kind": "ab"[n % 2], "amount": 100 + n} for n in range(count))

    verdicts = list(traffic(900))
    assert score(verdicts[::2]) + score(verdicts[1::2]) == score(verdicts[::-1])
    assert 150 < score(verdicts)._sample.whole().runs < 300
    held = []
    for count in (500, 2500):
        tracemalloc.start()
        monitor = Monitor(baseline=traffic(count))
        held.append(tracemalloc.get_traced_memory()[0])
        tracemalloc.stop()
        del monitor
    assert held[1] < held[0] + 200_000


def test_diagnose_takes_a_baseline_and_says_when_it_is_of_no_use(tmp_path, capsys):
    runs(40, 0, Monitor(record=tmp_path / "good"))
    runs(2, 500, Monitor(record=tmp_path / "new"), **DRIFTED)
    words = ["diagnose", str(tmp_path / "new"), "--failed", "--json", "--baseline"]
    assert main([*words, str(tmp_path / "good")]) == 0
    first = json.loads(capsys.readouterr().out.splitlines()[0])
    assert (first["cause"]["agent"], first["cause"]["category"]) == ("triage", "departure")
    assert main([*words, str(tmp_path / "new")]) == 0
    assert capsys.readouterr().err.count("too few runs to learn from") == 1
