"""What a user calls their classes, checks and runs changes nothing."""

import pytest
from langchain_core.runnables import RunnableConfig
from langgraph.runtime import Runtime as TheirRuntime
from pydantic import BaseModel

from culpable import Monitor, Signal, Verdict, agent
from culpable._cli import main


class Runtime(BaseModel):
    minutes: int


@pytest.mark.parametrize("written", [Runtime, "Runtime", "Runtime | None"])
def test_a_model_with_a_frameworks_class_name_is_data(written):
    def book(length, config: RunnableConfig | None = None, runtime: TheirRuntime = None):
        return "booked"

    book.__annotations__["length"] = written
    result = Monitor().run(agent(book), {"minutes": "lots"})
    assert result.run.steps[0].input == {"minutes": "lots"}
    assert result.verdict.cause.category == "contract_violation"


@pytest.mark.parametrize("name", ["tool_error", "returns", "accepts", "needs", "loop"])
def test_a_check_with_a_built_in_name_is_a_check_like_any_other(name):
    def verdict_with(check_name):
        def check(step):
            return False

        check.__name__ = check_name
        monitor = Monitor()
        run = monitor.run(agent(name="a", checks=[check])(lambda: 1)).run
        return monitor.diagnose(type(run).from_dict(run.to_dict()))

    verdict, plain = verdict_with(name), verdict_with("fine")
    assert (verdict.cause.category, verdict.signals) == (name, plain.signals)


def test_a_live_run_named_chat_is_no_transcript():
    with Monitor().start("chat") as result:
        agent(name="b")(lambda x: "two")(agent(name="a")(lambda: "one")())
    assert not type(result.run).from_dict(result.run.to_dict() | {"started_at": None}).transcript


def test_the_suspects_agree_with_the_rule_on_a_changed_rating():
    monitor = Monitor(outcome=lambda run: False)
    run = monitor.run(agent(name="a", role="synthesizer")(lambda: "x")).run
    ratings = [Signal(kind="rating", value=0), Signal(kind="rating", value=1)]
    trails = [monitor.diagnose(run, signals=s).suspects[0].trail for s in (ratings, ratings[::-1])]
    assert ["satisfaction" in " ".join(trail) for trail in trails] == [False, True]


def test_a_verdict_is_read_back_from_its_own_json():
    inner = agent(name="inner", returns=int)(lambda: "x")
    verdict = Monitor().run(agent(name="outer")(lambda: inner())).verdict
    again = Verdict.from_dict(verdict.to_dict())
    assert again.to_dict() == verdict.to_dict()
    assert "inner (step 1)" in str(again)


def test_a_bad_setting_is_bad_usage(monkeypatch, tmp_path, capsys):
    (tmp_path / "chat.json").write_text('[{"role": "assistant", "content": "Hi."}]')
    monkeypatch.setenv("CULPABLE_STRICT", "maybe")
    assert main(["diagnose", str(tmp_path)]) == 2
    assert "CULPABLE_STRICT is 'maybe'" in capsys.readouterr().err
