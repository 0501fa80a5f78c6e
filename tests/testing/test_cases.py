import json
import runpy

import pytest

from culpable import Monitor, agent
from culpable._cli import main

PLAIN = """
from culpable import Monitor, agent

def is_current(step):
    assert "90" not in step.output, "it is the expired page"
    return True

@agent(checks={checks}, name={name!r}, aliases={aliases})
def retrieve(question):
    CALLS.append("retrieve")
    return {page!r}

@agent(checks=[lambda step: step.input in step.output])
def draft(page):
    CALLS.append("draft")
    return "Policy: " + page

@agent(effects=True)
def send(text):
    CALLS.append("send")
    return "sent"

def support(question):
    text = draft(retrieve(question))
    send(text)
    return text

def serve(folder, question):
    return Monitor(record=folder).run(support, question).verdict

CALLS = []
"""

GRAPH = """
from typing import TypedDict
from langgraph.graph import START, StateGraph
from culpable import Monitor, agent
from culpable_adapters.langgraph import watch

class State(TypedDict):
    question: str
    page: str
    reply: str

def build(monitor):
    graph = StateGraph(State)
    graph.add_sequence([
        ({name!r}, lambda state: {{"page": {page!r}}}),
        ("draft", lambda state: {{"reply": "Policy: " + state["page"]}}),
    ])
    graph.add_edge(START, {name!r})
    return watch(graph.compile(), monitor, output="reply", agents={{
        {name!r}: agent(checks=[lambda step: "90" not in step.output["page"]], aliases={aliases}),
        "draft": agent(checks=[lambda step: step.input["page"] in step.output["reply"]]),
    }})

def serve(folder, question):
    return build(Monitor(record=folder)).invoke({{"question": question}}).verdict

support = build(Monitor())
"""

CONFTEST = """
import pytest, app

@pytest.fixture
def culpable_pipeline():
    yield app.support
    assert "send" not in getattr(app, "CALLS", ())
"""


@pytest.fixture(autouse=True)
def _replayable(monkeypatch):
    monkeypatch.setenv("CULPABLE_REPLAYABLE", "1")


@pytest.fixture
def project(pytester):
    class Project:
        source = PLAIN

        def write(self, page="90 days", name="retrieve", aliases=(), checks="[is_current]"):
            text = self.source.format(page=page, name=name, aliases=list(aliases), checks=checks)
            return pytester.makepyfile(app=text)

        def serve(self, *questions, **code):
            app = runpy.run_path(str(self.write(**code)))
            return [app["serve"]("runs", question) for question in questions]

        def freeze(self, *flags):
            assert main(["freeze", "runs", "-o", "cases", *flags]) == 0
            return sorted(pytester.path.glob("cases/*.case.json"))

        def test(self, **code):
            self.write(**code)
            return pytester.runpytest_inprocess("-rA", "-p", "no:asyncio")

    import culpable.testing._runner  # noqa: F401 - pytester forgets what its run imports.
    import culpable_adapters.langgraph.replay  # noqa: F401

    pytester.makeconftest(CONFTEST)
    pytester.syspathinsert()
    return Project()


@pytest.fixture(autouse=True)
def _no_bytecode(monkeypatch):
    monkeypatch.setattr("sys.dont_write_bytecode", True)


@pytest.mark.parametrize("source", [PLAIN, GRAPH], ids=["functions", "graph"])
def test_a_frozen_failure_fails_alone_and_in_the_pipeline_until_it_is_fixed(project, source):
    project.source = source
    project.serve("a", "b", "c")
    project.freeze()
    broken = project.test()
    broken.assert_outcomes(passed=1, failed=2)
    broken.stdout.fnmatch_lines(
        ["0 of 1 cases hold, * 0 of 3 recorded runs", "PASSED *agent?draft?"]
    )
    assert ("gave their recorded output: send" in broken.stdout.str()) == (source is PLAIN)
    project.test(page="30 days").assert_outcomes(passed=3)


@pytest.mark.parametrize("source", [PLAIN, GRAPH], ids=["functions", "graph"])
@pytest.mark.parametrize("expect", ["pass", "cause"])
def test_a_renamed_agent_matches_by_alias_and_fails_loudly_without(project, source, expect):
    project.source = source
    project.serve("a")
    project.freeze("--expect", expect)
    project.test(page="30 days", name="search", aliases=["retrieve"]).assert_outcomes(passed=3)
    result = project.test(page="30 days", name="search")
    assert result.ret == 1
    result.stdout.fnmatch_lines(["*No agent named 'retrieve'*aliases*"])


def test_alone_an_agent_gets_its_recorded_input_and_no_other_agent_runs(project, pytester):
    project.serve("a")
    project.freeze()
    pytester.makeconftest(CONFTEST + '    assert app.CALLS == ["draft"]\n')
    project.write(page="30 days")
    pytester.runpytest_inprocess("-k", "draft", "-p", "no:asyncio").assert_outcomes(
        passed=1, deselected=2
    )


def test_a_saved_run_must_still_yield_its_cause_under_todays_checks(project):
    project.serve("a")
    project.freeze("--expect", "cause")
    result = project.test(checks="[lambda step: True]")
    result.assert_outcomes(passed=1, failed=2)
    result.stdout.fnmatch_lines(["*should fail here, and passes", "the cause has changed"])


@pytest.mark.parametrize("checks", ["[]", "[lambda step: None]"])
def test_a_case_that_could_not_be_checked_fails(project, checks):
    project.serve("a")
    project.freeze()
    result = project.test(page="30 days", checks=checks)
    assert result.ret == 1
    result.stdout.fnmatch_lines(["could not be checked*"])


def test_a_complaint_needs_an_outcome_check_to_become_a_test(project):
    (verdict,) = project.serve("a", page="30 days")
    Monitor(record="runs").feedback(verdict.run.id, rating=0)
    project.freeze()
    project.test(page="30 days").stdout.fnmatch_lines(["*must have an outcome check"])


def test_runs_with_one_root_cause_make_one_case_and_each_counts_once(project):
    project.serve("a", "b")
    good = project.serve("c", page="30 days")[0]
    project.freeze()
    project.serve("d")
    (path,) = project.freeze()
    case = json.loads(path.read_text())
    assert (case["weight"], case["run"]["input"], case["cause"]["agent"]) == (3, "a", "retrieve")
    assert [each["expect"] for each in case["agents"]] == ["pass", "pass", "unchecked"]
    assert len(project.freeze("--run", good.run.id)) == 2
    assert main(["freeze", "runs", "--run", good.run.id, "--expect", "cause"]) == 2


@pytest.mark.parametrize(
    ("text", "message"),
    [("{", "line 1"), ("[]", "did not write it"), ('{"culpable_case": 2}', "Upgrade culpable")],
)
def test_a_file_that_is_no_case_says_why(pytester, text, message):
    pytester.makefile(".case.json", broken=text)
    result = pytester.runpytest_inprocess("-p", "no:asyncio")
    assert result.ret == 2
    result.stdout.fnmatch_lines([f"*broken.case.json: *{message}*"])


def test_an_error_needs_no_spec_to_stay_the_cause(pytester):
    with pytest.raises(ZeroDivisionError):
        Monitor(record="runs").run(agent(name="divide")(lambda: 1 / 0))
    assert main(["freeze", "runs", "--expect", "cause"]) == 0
    pytester.runpytest_inprocess("-p", "no:asyncio").assert_outcomes(passed=2)


SHOP = """
import os
from culpable import agent

@agent(checks=[lambda step: bool(step.output)])
def search(word):
    return [word] * (word in os.environ.get("STOCK", ""))

def support(word):
    return str(search(word))
"""


@pytest.fixture
def shop(project, pytester, monkeypatch):
    support = runpy.run_path(str(pytester.makepyfile(app=SHOP)))["support"]

    class Shop:
        def serve(self, words):
            monkeypatch.setenv("STOCK", "")
            return [Monitor(record="runs").run(support, word) for word in words]

        def test(self, stock, *flags):
            monkeypatch.setenv("STOCK", stock)
            return pytester.runpytest_inprocess("-p", "no:asyncio", *flags)

    return Shop()


def test_a_case_stands_only_for_the_inputs_that_it_ran(project, shop):
    shop.serve("aaabcdefg")
    project.freeze()
    project.freeze()
    partial = shop.test("ac")
    partial.assert_outcomes(passed=1, failed=1)
    partial.stdout.fnmatch_lines(
        ["input 'b' (run *", "input 'd' *", "0 of 1 cases hold, * 4 of 9 recorded runs"]
    )
    shop.test("abcde").stdout.fnmatch_lines(
        ["1 of 1 cases hold, * 7 of 9 recorded runs", "2 runs had inputs that were not tried*"]
    )
    shop.test("abcde", "-k", "agent").stdout.fnmatch_lines(["0 of 1 cases hold, * 0 of 9 *"])


def test_a_run_that_is_named_is_kept_in_a_case_that_is_full(project, shop):
    last = shop.serve("abcdef")[-1]
    project.freeze()
    (path,) = project.freeze("--run", last.run_id)
    assert json.loads(path.read_text())["weight"] == 6
    shop.test("abcde").stdout.fnmatch_lines(["input 'f' *", "0 of 1 cases hold, * 5 of 6 *"])


def test_a_case_of_the_first_release_claims_one_run_until_it_is_frozen_again(project, shop):
    shop.serve("aab")
    (path,) = project.freeze()
    case, later = json.loads(path.read_text()), ("same_input", "other_inputs", "fingerprint")
    path.unlink()
    path = path.with_name("renamed.case.json")
    path.write_text(json.dumps({key: case[key] for key in case if key not in later}))
    shop.test("a").stdout.fnmatch_lines(["1 of 1 cases hold, * 1 of 3 recorded runs"])
    assert project.freeze() == [path]
    shop.test("a").stdout.fnmatch_lines(["0 of 1 cases hold, * 2 of 3 recorded runs"])


def test_a_case_runs_nothing_until_the_application_is_declared_replayable(
    project, shop, monkeypatch
):
    shop.serve("a")
    project.freeze()
    monkeypatch.delenv("CULPABLE_REPLAYABLE")
    refused = shop.test("a")
    refused.assert_outcomes(failed=2)
    refused.stdout.fnmatch_lines(["*nothing was run*effects=True*would run again: search*"])
    shop.test("a", "--replayable").assert_outcomes(passed=2)


PAYING = """
import os
from culpable import agent

pay = agent(name="pay", role="tool")(lambda amount: "paid")

@agent(checks=[lambda step: bool(step.output)])
def support(order):
    return pay(int(os.environ["AMOUNT"]))
"""


def test_a_frozen_good_run_fails_if_it_now_pays_another_amount(project, pytester, monkeypatch):
    monkeypatch.setenv("AMOUNT", "40")
    support = runpy.run_path(str(pytester.makepyfile(app=PAYING)))["support"]
    project.freeze("--run", Monitor(record="runs").run(support, "A1").run.id)
    pytester.runpytest_inprocess("-p", "no:asyncio").assert_outcomes(passed=2)
    monkeypatch.setenv("AMOUNT", "999")
    overpaid = pytester.runpytest_inprocess("-p", "no:asyncio")
    overpaid.assert_outcomes(passed=1, failed=1)
    overpaid.stdout.fnmatch_lines(["*pay is now called with 999 (was 40)"])


def test_an_agent_is_not_tested_alone_beside_a_tool_that_only_a_trace_shows(project, pytester):
    project.serve("a")
    (path,) = project.freeze()
    case = json.loads(path.read_text())
    run = case["run"]
    run["trace_id"] = run["id"]
    run["steps"].append({"index": len(run["steps"]), "agent": "hold_seat", "kind": "tool"})
    path.write_text(json.dumps(case))
    project.source = PLAIN.replace(
        "    text = draft(", "    open('booked', 'w').close()\n    text = draft("
    )
    result = project.test()
    assert not (pytester.path / "booked").exists()
    result.assert_outcomes(failed=3)
    result.stdout.fnmatch_lines(["*agent?draft?*", "*hold_seat is known only from a trace*"])
