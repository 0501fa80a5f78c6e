"""What cannot be seen or checked is said once, and what is in order is not."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from pydantic import BaseModel

from culpable import HandoffViolation, Monitor, agent, in_run
from culpable._cli import main


def said(events):
    return [each.reason for each in events("fault")]


def test_a_call_in_a_thread_outside_the_open_run_is_warned_of_once(events):
    search = agent(name="search")(lambda query: [])

    def pipeline(wrap):
        with ThreadPoolExecutor() as pool:
            return list(pool.map(wrap(search), "abc"))

    pipeline(lambda function: function)
    Monitor().run(pipeline, in_run)
    assert said(events) == []
    for _ in range(2):
        Monitor().run(pipeline, lambda function: function)
    (warning,) = said(events)
    assert "in_run(search)" in warning


def test_a_thread_that_has_runs_of_its_own_is_not_taken_for_a_worker(events):
    search = agent(name="search")(lambda query: [])
    request = threading.Thread(target=lambda: (Monitor().run(search, "a"), search("b")))
    with Monitor().start():
        request.start()
        request.join()
    assert said(events) == []


@pytest.mark.parametrize("live", [True, False])
def test_a_name_that_matches_nothing_is_warned_of_once_but_not_a_branch_not_taken(events, live):
    summarise = agent(name="summarise")(lambda text: text)
    _not_taken = agent(name="escalate")(lambda text: text)
    agents = {name: agent() for name in ("summarize", "escalate", "*")}
    monitor = Monitor(agents=agents if live else None)
    for _ in range(2):
        run = monitor.run(summarise, "text").run
        monitor.diagnose(run, None if live else agents)
    (warning,) = said(events)
    assert "'summarize'" in warning and "Did you mean 'summarise'?" in warning


def test_a_check_that_crashes_is_warned_of_once(events):
    draft = agent(name="draft", checks=[lambda step: step.output["text"], lambda step: False])(repr)
    monitor = Monitor()
    for _ in range(2):
        monitor.run(draft, "text")
    (warning,) = said(events)
    assert warning.startswith("draft is not being checked") and "TypeError" in warning


class Ticket(BaseModel):
    category: str


class Arguments(BaseModel):
    ticket: Ticket


@pytest.mark.parametrize("contract", [Ticket, list[str], {"required": ["category"]}])
def test_a_contract_for_one_argument_of_two_says_how_to_fix_it_and_blames_nobody(events, contract):
    route = agent(name="route", accepts=contract)(lambda ticket, user: "billing")
    verdict = Monitor(strict=True).run(route, {"category": "billing"}, "ann").verdict
    assert (verdict.status, len(said(events))) == ("unchecked", 1)
    assert "route takes ticket, user" in verdict.gaps[0].reason
    assert "a field `ticket: " in verdict.gaps[0].reason


def test_a_contract_for_the_mapping_of_two_arguments_still_catches_a_breach():
    route = agent(name="route", accepts=Arguments)(lambda ticket, user: "billing")
    with pytest.raises(HandoffViolation, match=r"ticket\.category is missing"):
        Monitor(strict=True).run(route, {}, "ann")


@pytest.mark.parametrize("reference", ["bare_agents", "bare_agents.py"])
def test_the_agents_option_takes_a_bare_module(tmp_path, monkeypatch, capsys, reference):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    source = "import culpable\n@culpable.agent(returns=int)\ndef count(text): ...\n"
    (tmp_path / "bare_agents.py").write_text(source)
    Monitor(record="runs").run(agent(name="count")(lambda text: "five"), "text")
    main(["diagnose", "runs", "--agents", reference, "--json"])
    assert json.loads(capsys.readouterr().out)["cause"]["agent"] == "count"
