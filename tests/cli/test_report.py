import io
import json
import random
import re

import pytest
from tests.io.present.html.pages import written
from tests.io.present.traffic import record

from culpable import Edge, Run, Step
from culpable._cli import main


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return record(tmp_path_factory.mktemp("store"), 120, drift=0.4)


@pytest.fixture
def report(tmp_path, capsys):
    def run(*words):
        file = tmp_path / "new" / "report.html"
        status = main(["report", *map(str, words), "-o", str(file)])
        assert status == 0, capsys.readouterr().err
        return file.read_text(encoding="utf-8")

    return run


def data_in(page):
    blocks = re.findall(r'<script type="application/json" id="\w+">(.*?)</script>', page, re.S)
    figures, runs, _ = map(json.loads, blocks)
    return figures, {line["id"]: details for line, details in runs if "isBaseline" not in line}


def of_type(figures, kind):
    return [figure for figure in figures["figures"] if figure["type"] == kind]


def test_every_run_is_in_a_page_that_has_room(report, store):
    figures, runs = data_in(report(store))
    assert figures["runs"] == 120
    assert all(figure["groups"] for figure in figures["figures"])
    assert len(runs) == 120
    assert all(runs.values())


def test_the_graph_joins_steps_that_start_a_run_or_are_called_or_routed_to(report, tmp_path):
    steps = (
        Step(index=0, agent="side"),
        Step(index=1, agent="router", goto=("worker",)),
        Step(index=2, agent="worker", after=(1,)),
        Step(index=3, agent="tool", kind="tool", parent=2),
    )
    (tmp_path / "run.json").write_text(json.dumps(Run(id="r", steps=steps).to_dict()))
    graph = data_in(report(tmp_path / "run.json"))[0]["pipeline"]
    centres = zip(graph["nodes"], graph["across"]["centres"], strict=True)
    x = {node["label"]: centre[0] for node, centre in centres}
    assert x["input"] < x["side"] == x["router"] < x["worker"] < x["tool"]


def test_the_page_refers_to_nothing_outside_itself(report, store):
    page = report(store)
    assert set(re.findall(r"\w+://[^\s\"']+", page)) == {"http://www.w3.org/2000/svg"}
    assert not re.search(r"<link|<img|\ssrc=|@import", page)
    assert "default-src 'none'" in page
    assert "unsafe" not in page


def test_standard_input_gives_the_same_page_as_the_file(report, store, monkeypatch):
    (file,) = store.iterdir()
    monkeypatch.setattr("sys.stdin", io.StringIO(file.read_text()))
    assert report("-") == report(file).replace(json.dumps(str(file)), '"PATH"')


def test_the_page_can_go_to_standard_output(report, store, capsys):
    page = report(store)
    capsys.readouterr()
    assert main(["report", str(store), "-o", "-"]) == 0
    assert capsys.readouterr().out == page


def test_a_saved_scorecard_serves_as_the_baseline(report, store, tmp_path, capsys):
    main(["score", str(record(tmp_path / "healthy", 120, seed=1)), "--json"])
    (tmp_path / "scores.json").write_text(capsys.readouterr().out)
    figures, _ = data_in(report(store, "--baseline", tmp_path / "scores.json"))
    assert "'refund_issue'" in of_type(figures, "drift")[0]["message"]
    assert of_type(figures, "edge")[0]["was"]["contract"]["rate"] == 1


def test_todays_contracts_apply_to_the_figures_and_to_the_runs(report, store, tmp_path):
    specs = tmp_path / "report_specs.py"
    specs.write_text("from culpable import agent\nagents = {'triage': agent(returns=str)}")
    figures, runs = data_in(report(store, "--agents", f"{specs}:agents"))
    assert of_type(figures, "node")[0]["score"]["failed"] == 120
    assert all(run["findings"][0]["place"].startswith("triage") for run in runs.values())


def test_a_torn_line_is_reported_once(report, store, tmp_path, capsys):
    (file,) = store.iterdir()
    (tmp_path / "torn.jsonl").write_text(file.read_text()[:-40])
    assert data_in(report(tmp_path / "torn.jsonl"))[0]["runs"] == 119
    assert capsys.readouterr().err.count("warning") == 1


def test_a_secret_in_an_imported_run_does_not_reach_the_page(report, tmp_path):
    given = {"api_key": "hunter2", "question": "Which plan?"}
    run = Run(id="r", input=given, steps=(Step(index=0, agent="a", input=given),))
    (tmp_path / "run.json").write_text(json.dumps(run.to_dict()))
    page = report(tmp_path / "run.json")
    assert "Which plan?" in page
    assert "hunter2" not in page


def test_huge_and_varied_runs_stay_under_the_size_limit_and_the_causes_keep_theirs(
    report, tmp_path
):
    dice = random.Random(0)
    with (tmp_path / "runs.jsonl").open("w") as file:
        for number in range(260):
            names = [f"agent {dice.randrange(400)}" for _ in range(8)]
            steps = [
                Step(index=at, agent=name, input=f"{number} {at}" + "<" * 1500)
                for at, name in enumerate(names)
            ]
            error = "Oops: no" if number < 20 else None
            steps.append(Step(index=8, agent=f"last {number}", error=error))
            edges = tuple(Edge(source=at, target=at + 1) for at in range(8))
            run = Run(id=f"r{number}", steps=tuple(steps), edges=edges, error=error)
            print(json.dumps(run.to_dict()), file=file)
    page = report(tmp_path / "runs.jsonl")
    figures, runs = data_in(page)
    assert len(page.encode()) < 10_000_000
    assert None in runs.values()
    assert figures["leftOut"]["edge"] > 0
    assert all(runs[f"r{number}"] for number in range(20))


def test_a_value_is_stored_once_however_many_steps_and_runs_hold_it(report, tmp_path):
    policy = "Refunds within 30 days. " * 400

    def chat(number):
        turns = [{"role": ("user", "assistant")[n % 2], "content": f"{n}?"} for n in range(200)]
        return {"messages": [{"role": "system", "content": policy}, *turns[: 200 - 2 * number]]}

    page = report(written(tmp_path / "chats.jsonl", *map(chat, range(3))))
    assert page.count(policy) == 1
    values = page.partition('id="values">')[2].partition("</script>")[0]
    assert len(values) < len(policy) + 200 * 150  # Each history by itself would take 40,000 more.


def test_a_password_in_a_url_does_not_reach_the_page(report):
    files = pytest.importorskip("fsspec").filesystem("memory")
    files.pipe("/me:hunter2@host/runs.jsonl", json.dumps(Run(id="r").to_dict()).encode())
    try:
        assert "hunter2" not in report("memory://me:hunter2@host/runs.jsonl")
    finally:
        files.rm("/me:hunter2@host", recursive=True)


@pytest.mark.parametrize("output", ["{file}", "{folder}", "{folder}/other.jsonl"])
def test_no_data_is_overwritten(tmp_path, capsys, output):
    file = tmp_path / "runs.txt"
    for each in (file, tmp_path / "other.jsonl"):
        each.write_text(content := json.dumps(Run(id="r").to_dict()))
    assert main(["report", str(file), "-o", output.format(file=file, folder=tmp_path)]) == 2
    assert capsys.readouterr().err.count("\n") == 1
    assert [each.read_text() for each in tmp_path.iterdir()] == [content, content]


def test_unreadable_input_leaves_an_earlier_report_alone(tmp_path):
    (tmp_path / "bad.json").write_text("nonsense")
    (tmp_path / "report.html").write_text("earlier")
    assert main(["report", str(tmp_path / "bad.json"), "-o", str(tmp_path / "report.html")]) == 2
    assert (tmp_path / "report.html").read_text() == "earlier"
