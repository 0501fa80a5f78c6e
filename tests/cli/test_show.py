import json
import os
import pty
import subprocess
import sys
import time
import unicodedata
from typing import Literal

import pytest
from pydantic import BaseModel
from tests.io.present.traffic import record

import culpable
from culpable import Monitor, Run, Step, agent
from culpable._cli import main
from culpable.testing import ScriptedJudge

HOSTILE = "\x1b[2J\x1b]0;title\x07\x9b31m\r\n\u202e\x00\x7f"


@pytest.fixture
def show(capsys, monkeypatch):
    monkeypatch.delenv("COLUMNS", raising=False)

    def run(*words):
        capsys.readouterr()
        return main(["show", *map(str, words)]), *capsys.readouterr()

    return run


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return record(tmp_path_factory.mktemp("store"), 60, drift=0.4)


def saved(path, *runs):
    file = path / "runs.jsonl"
    file.write_text("".join(json.dumps(run.to_dict()) + "\n" for run in runs))
    return file


def handoff(folder, sent, accepts, passed_on=lambda value: value):
    producer = agent(name="producer")(lambda text: sent)
    consumer = agent(name="consumer", accepts=accepts)(lambda value: "done")
    Monitor(record=folder).run(lambda text: consumer(passed_on(producer(text))), "hello")
    return folder


def marked(out):
    """The marked lines of the sender's payload, and of the receiver's."""
    rows = [line.split(" │") for line in out.splitlines() if " │" in line and line[0] not in "│├└"]
    sides = ([row[side].strip() for row in rows] for side in (0, 1))
    return tuple([cell[1:].strip() for cell in side if cell.startswith(">")] for side in sides)


def ids_in(out):
    return [json.loads(line)["id"] for line in out.splitlines()]


def test_every_run_is_listed_oldest_first_with_its_cause(show, store):
    status, out, _ = show(store)
    _, *rows, _, tally = out.splitlines()
    assert status == 0
    assert [row.split()[0] for row in rows] == [run.id for run in culpable.read(store)]
    assert any("attributed" in row and "triage -> route: category is" in row for row in rows)
    assert tally.startswith("60 runs: ")


def test_a_long_list_has_one_heading_and_its_columns_stay_in_line(show, tmp_path):
    file = saved(tmp_path, *(Run(id=f"r{number}") for number in range(1200)))
    _, *rows, _, _ = show(file)[1].splitlines()
    assert len(rows) == 1200
    assert len({row.index("unchecked") for row in rows}) == 1


def test_json_is_one_whole_run_a_line(show, store):
    _, out, _ = show(store, "--json")
    assert list(map(json.loads, out.splitlines())) == [r.to_dict() for r in culpable.read(store)]


def test_filters_by_status_agent_and_cause(show, store):
    runs = list(culpable.read(store))
    drifted = [run.id for run in runs if run.steps[0].output["category"] == "refund_issue"]
    retrieved = [run.id for run in runs if "retrieve" in [step.agent for step in run.steps]]
    good = [run.id for run in runs if not run.error and all(c.status == "pass" for c in run.checks)]
    assert 0 < len(drifted) < len(good) < len(runs)
    assert ids_in(show(store, "--json", "--cause", "triage")[1]) == drifted
    assert ids_in(show(store, "--json", "--agent", "retrieve")[1]) == retrieved
    assert ids_in(show(store, "--json", "--status", "passed")[1]) == good
    assert len(ids_in(show(store, "--json", "--status", "passed,attributed")[1])) == 60
    assert show(store, "--json", "--agent", "retrieve", "--agent", "technical")[1] == ""


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["--tag", "eu"], ["old", "new"]),
        (["--tag", "eu", "--tag", "beta"], ["new"]),
        (["--since", "2h"], ["new"]),
        (["--until", "2h"], ["old"]),
        (["--since", "2020-01-01", "--until", "2020-01-01 12:00:01"], ["old"]),
        (["--until", "2020-01-01T12:30+01:00"], []),
        (["--agent", "former"], ["untimed"]),
    ],
)
def test_filters_by_tag_time_and_former_name(show, tmp_path, words, expected):
    file = saved(
        tmp_path,
        Run(id="old", tags=("eu",), started_at=1577880000.0),
        Run(id="new", tags=("beta", "eu"), started_at=time.time() - 3600),
        Run(id="untimed", steps=(Step(index=0, agent="a", aliases=("former",)),)),
    )
    assert ids_in(show(file, "--json", *words)[1]) == expected


def test_a_filter_that_matches_nothing_says_why(show, store):
    status, out, err = show(store, "--agent", "retreive")
    assert (status, out) == (0, "")
    assert "Did you mean 'retrieve'?" in err


def test_a_run_is_drawn_with_its_cause_and_both_ends_of_the_handoff(show, store):
    run_id = ids_in(show(store, "--json", "--cause", "triage")[1])[0]
    _, out, _ = show(store, "--run", run_id[-8:])
    assert [line.split()[2] for line in out.splitlines() if "<== cause" in line] == ["triage"]
    assert "triage (step 0) sent" in out
    assert marked(out) == (['"category": "refund_issue"'], ['"category": "refund_issue"'])
    assert "^ expected 'billing' or 'technical'" in out


class Item(BaseModel):
    kind: Literal["a"]


class Order(BaseModel):
    items: list[Item]


def test_the_offending_item_of_a_long_list_is_shown_under_both_its_names(show, tmp_path):
    found = [{"kind": "a", "text": "x" * 500}] * 3000
    found[1700] = {"kind": "b", "other": "b"}
    _, out, _ = show(handoff(tmp_path, {"found": found}, Order, lambda v: {"items": v["found"]}))
    assert marked(out) == (['"kind": "b"'], ['"kind": "b"'])
    assert len(out.splitlines()) < 100


def test_a_missing_field_is_drawn_where_it_should_have_stood(show, tmp_path):
    _, out, _ = show(handoff(tmp_path, {"items": [{"kind": "a"}, {"sort": "a"}]}, Order))
    assert marked(out) == (['"kind": (missing)'], ['"kind": (missing)'])


def test_a_key_with_a_dot_is_found(show, tmp_path):
    schema = {"properties": {"a.b": {"type": "integer"}}}
    _, out, _ = show(handoff(tmp_path, {"a": 1, "a.b": "five"}, schema))
    assert marked(out) == (['"a.b": "five"'], ['"a.b": "five"'])


def test_bad_input_is_shown_beside_the_step_that_received_it(show, tmp_path):
    Monitor(record=tmp_path).run(agent(name="first", accepts=Item)(lambda x: 1), {"kind": "z"})
    _, out, _ = show(tmp_path)
    assert "<== cause: input" in out
    assert "the run's input" in out
    assert marked(out) == (['"kind": "z"'], ['"kind": "z"'])


def test_a_broken_return_is_marked_in_the_output_alone(show, tmp_path):
    step = agent(name="only", returns=Item)(lambda given: {"kind": "q"})
    Monitor(record=tmp_path).run(step, {"kind": "a"})
    assert marked(show(tmp_path)[1]) == ([], ['"kind": "q"'])


def test_a_broken_return_is_followed_to_the_step_that_received_it(show, tmp_path):
    producer = agent(name="a", returns=Item)(lambda: {"kind": "q"})
    Monitor(record=tmp_path).run(lambda: agent(name="b")(lambda item, more: 1)(producer(), "x"))
    out = show(tmp_path)[1]
    assert "b (step 1) received" in out
    assert marked(out) == (['"kind": "q"'], ['"kind": "q"'])


def test_a_step_is_shown_uncut(show, tmp_path):
    handoff(tmp_path, {"items": [{"kind": f"word{n}"} for n in range(500)]}, dict)
    assert "word250" not in show(tmp_path)[1]
    assert "word250" in show(tmp_path, "--step", 0)[1]


def test_a_bare_run_is_diagnosed_without_the_judge_that_the_environment_names(
    show, tmp_path, monkeypatch
):
    monkeypatch.setenv("CULPABLE_JUDGE", "no-such-judge")
    steps = (Step(index=0, agent="outer"), Step(index=1, agent="in", parent=0, error="Oops: no"))
    status, out, _ = show(saved(tmp_path, Run(id="r", error="Oops: no", steps=steps)))
    assert status == 0
    assert "└── 0 outer\n    └── 1 in  <== cause" in out


def test_a_very_long_and_deep_run_is_folded_around_its_cause(show, tmp_path):
    steps = [
        Step(index=n, agent=f"s{n}", parent=n - 1 if 0 < n < 20 else None) for n in range(3000)
    ]
    steps[1500] = Step(index=1500, agent="guilty", error="Oops: no")
    _, out, _ = show(saved(tmp_path, Run(id="r", error="Oops: no", steps=tuple(steps))))
    assert "1500 guilty  <== cause" in out
    nodes = [line for line in out.splitlines() if "── " in line]
    folded = [int(line.split()[-2].replace(",", "")) for line in nodes if "── ..." in line]
    drawn = len(nodes) - len(folded)
    assert drawn < 200
    assert drawn + sum(folded) == 3000


def test_history_shows_the_verdict_before_and_after_background_judging(show, tmp_path):
    monitor = Monitor(record=tmp_path, judge=ScriptedJudge(), background=True)
    monitor.run(agent(name="a", rubric="Is polite.")(lambda text: text), "hi")
    assert monitor.flush(30)
    out = show(tmp_path, "--history")[1]
    assert out.index("verdict 1 of 2\npending") < out.index("verdict 2 of 2\npassed")
    assert show(tmp_path)[1].startswith("passed")


def test_mermaid_is_the_graph_of_the_run(show, store):
    run = next(culpable.read(store))
    assert show(store, "--run", run.id, "--mermaid")[1] == culpable.mermaid(run)


def test_a_whole_id_beats_the_ids_that_contain_it(show, tmp_path):
    file = saved(tmp_path, Run(id="r10"), Run(id="r1"), Run(id="r11"))
    assert ids_in(show(file, "--run", "r1", "--json")[1]) == ["r1"]


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["--run", "nope"], "'nope' in its id"),
        (["--run", "1"], "give more of the id"),
        (["--mermaid"], "name one with --run ID"),
        (["--status", "failed"], "'failed' is not passed, attributed"),
        (["--since", "01/02/2026"], "'01/02/2026' is no time"),
        (["--json", "--mermaid"], "not allowed with"),
    ],
)
def test_bad_usage_is_one_line(show, store, words, said):
    status, out, err = show(store, *words)
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert said in err


def test_a_step_that_does_not_exist_is_refused(show, tmp_path):
    status, _, err = show(handoff(tmp_path, 1, int), "--step", 2)
    assert (status, err) == (2, "culpable: --step 2: this run has steps 0 to 1\n")


@pytest.fixture
def hostile(tmp_path):
    def fails(step):
        raise AssertionError(HOSTILE)

    producer = agent(name=f"p{HOSTILE}", version=HOSTILE, checks=[fails])(lambda x: {HOSTILE: x})
    consumer = agent(name="界" * 50, accepts={"additionalProperties": {"const": HOSTILE}})(
        lambda x: x
    )
    for _ in range(2):
        with Monitor(record=tmp_path).start(HOSTILE, thread=HOSTILE, tags=[HOSTILE]) as result:
            consumer(producer(HOSTILE + "界e\u0301" * 90))
    return tmp_path, result.run.id


@pytest.mark.parametrize(
    "mode", [None, [], ["--json"], ["--mermaid"], ["--history"], ["--step", 0]]
)
def test_recorded_control_characters_never_reach_the_terminal(show, hostile, mode):
    folder, run_id = hostile
    status, out, err = show(folder, *([] if mode is None else ["--run", run_id, *mode]))
    assert (status, err) == (0, "")
    assert "title" in out
    assert out.replace("\n", "").isprintable()


@pytest.mark.parametrize("width", [30, 45, 80, 130])
def test_no_line_is_wider_than_the_terminal(show, hostile, monkeypatch, width):
    def columns(line):
        wide = sum(unicodedata.east_asian_width(char) == "W" for char in line)
        return len(line) + wide - line.count("\u0301")

    folder, run_id = hostile
    monkeypatch.setenv("COLUMNS", str(width))
    for words in ([], ["--run", run_id], ["--run", run_id, "--step", 1]):
        assert max(map(columns, show(folder, *words)[1].splitlines())) <= width


@pytest.mark.parametrize(
    ("setting", "coloured", "branch"),
    [({}, True, "└─"), ({"NO_COLOR": "1", "PYTHONIOENCODING": "ascii"}, False, "`-")],
)
def test_a_real_terminal_gets_what_it_can_show(tmp_path, setting, coloured, branch):
    ours, theirs = pty.openpty()
    plain = {"TERM": "xterm", "NO_COLOR": "", "PYTHONIOENCODING": "utf-8"}
    command = [sys.executable, "-m", "culpable", "show", handoff(tmp_path, "five", int)]
    subprocess.run(command, stdout=theirs, env=os.environ | plain | setting, check=True)
    os.write(theirs, b"END")
    out = b""
    while not out.endswith(b"END"):
        out += os.read(ours, 65536)
    os.close(ours)
    os.close(theirs)
    assert (b"\x1b[" in out) == coloured
    assert branch in out.decode()


def chat(turns):
    bookkeeping = {"additional_kwargs": {}, "response_metadata": {}, "id": "lc-1", "name": None}
    call = {"name": "look_up", "args": {"order": "A-17"}, "id": "1", "type": "tool_call"}
    asked = {"content": "", **bookkeeping, "type": "ai", "tool_calls": [call]}
    said = {"content": [{"type": "text", "text": "A lamp."}], **bookkeeping, "type": "ai"}
    return {"messages": [asked, said] * turns}


@pytest.mark.parametrize("turns", [1, 2, 4, 30])
def test_a_message_keeps_its_text_and_calls_and_loses_its_bookkeeping(show, tmp_path, turns):
    out = show(saved(tmp_path, Run(id="r", output=chat(turns))))[1]
    assert all(part in out for part in ("look_up", "A-17", "A lamp."))
    assert not any(part in out for part in ("additional_kwargs", "response_metadata", "lc-1"))


def test_a_folded_openai_message_keeps_its_calls_as_text(show, tmp_path, monkeypatch):
    monkeypatch.setenv("COLUMNS", "300")
    call = {"type": "function", "function": {"name": "look_up", "arguments": HOSTILE}}
    message = {"role": "assistant", "content": None, "tool_calls": [call, None]}
    out = show(saved(tmp_path, Run(id="r", output={"messages": [message] * 60})))[1]
    assert "{assistant: calls look_up(" in out
    assert "\x1b" not in out


def test_a_messages_bookkeeping_shows_when_it_is_at_fault_or_asked_for(show, tmp_path):
    named = {"type": "object", "properties": {"name": {"type": "string"}}}
    folder = handoff(tmp_path, chat(1)["messages"][1], named)
    assert marked(show(folder)[1])[1] == ['"name": null']
    assert "response_metadata" in show(folder, "--step", 0)[1]


def test_a_passing_accepts_passes_no_steps_own_work(show, tmp_path):
    first = agent(name="first", returns=str)(lambda text: text)
    second = agent(name="second", accepts=str)(lambda text: text + "!")
    third = agent(name="third", accepts=str)(lambda text: text + "?")
    Monitor(record=tmp_path).run(lambda text: third(second(first(text))), "hello")
    rows = [line.split() for line in show(tmp_path)[1].splitlines() if line.startswith(("├", "└"))]
    shown = {row[2]: row[-1] == "passed" for row in rows}
    assert shown == {"first": True, "second": False, "third": False}
    assert shown == {node.agent: node.score.passed == 1 for node in culpable.score(tmp_path).nodes}


@pytest.mark.parametrize(
    ("texts", "ids"),
    [
        (["STRASSE 7"], ["a"]),
        (["4417"], ["b"]),
        (['say "hi"\n'], ["b"]),
        (["timed out"], ["c"]),
        (["too slow"], ["c"]),
        (["parcel"], ["a", "b"]),
        (["parcel", "4417"], ["b"]),
        ([".*"], []),
        (["latency_ms"], []),
    ],
)
def test_text_finds_runs_by_what_they_hold(show, tmp_path, texts, ids):
    deep = Step(index=0, agent="look_up", output=[{"order": 4417, "note": 'say "hi"\n'}])
    late = Step(index=0, agent="ask", error="TimeoutError: timed out", ending="raised")
    file = saved(
        tmp_path,
        Run(id="a", input="My parcel to Straße 7"),
        Run(id="b", input={"parcel": None}, steps=(deep,)),
        Run(id="c", steps=(late,), signals=(culpable.Signal(kind="comment", value="Too slow!"),)),
    )
    status, out, err = show(file, "--json", *(f"--text={text}" for text in texts))
    assert (status, [json.loads(line)["id"] for line in out.splitlines()]) == (0, ids)
    assert ("no run of the 3 read matches and holds" in err) == (not ids)


def test_a_fingerprint_that_cannot_be_one_is_refused(show, store):
    status, _, err = show(store, "--fingerprint", "triage")
    assert status == 2 and "'triage' is no fingerprint" in err
