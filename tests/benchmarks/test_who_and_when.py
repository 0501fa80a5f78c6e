import json
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SHARED = ROOT.parent / "shared" / "who-and-when"


def benchmark(*arguments):
    command = [sys.executable, ROOT / "benchmarks" / "who_and_when.py", *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def our_rates(output):
    lines = [line for line in output.splitlines() if line.startswith("  culpable")]
    return [[float(part.split()[-1]) for part in line.split("(")[:2]] for line in lines]


def write_log(path, labelled_step):
    texts = ["The page is down.", "Let's assume it was 1901.", "Done."]
    log = {
        "question": f"When did line {path.stem} open?",
        "history": [{"name": name, "content": x} for name, x in zip("abc", texts, strict=True)],
        "mistake_agent": "b",
        "mistake_step": labelled_step,
    }
    path.write_text(json.dumps(log))


def test_steps_match_exactly_and_a_second_run_resumes(tmp_path):
    write_log(tmp_path / "1.json", "1")
    write_log(tmp_path / "2.json", "11")
    results = tmp_path / "results.jsonl"
    first = benchmark(tmp_path, "--results", results)
    assert our_rates(first.stdout) == [[100.0, 50.0]]
    results.write_bytes(results.read_bytes()[:-20])
    second = benchmark(tmp_path, "--results", results)
    assert our_rates(second.stdout) == [[100.0, 50.0]]
    assert second.stderr.count("(saved)") == 1


def test_a_log_without_labels_is_refused_in_one_line(tmp_path):
    write_log(tmp_path / "1.json", None)
    done = benchmark(tmp_path)
    assert done.returncode == 2
    assert "1.json" in done.stderr
    assert done.stderr.count("\n") == 1


@pytest.mark.skipif(not SHARED.is_dir(), reason="the Who&When logs are not beside the checkout")
def test_code_alone_keeps_its_accuracy_on_the_algorithm_generated_logs():
    [[agent, step]] = our_rates(benchmark(SHARED / "algorithm-generated").stdout)
    assert agent >= 55
    assert step >= 30


def test_any_model_can_answer_through_files_beside_one_prompt(tmp_path):
    (logs := tmp_path / "logs").mkdir()
    write_log(logs / "1.json", "1")
    folder = tmp_path / "questions"
    assert benchmark(logs, "--questions", folder).returncode == 1
    mistake = {"entry": 2, "what": "It guessed.", "did": "assume it was", "against": "page is down"}
    mistake |= {"rule": "", "category": "wrong_fact", "harm": True, "advice": ""}
    mistake |= {"inherited_from": None, "repeats": []}
    answers = {
        "review": {"checks": "", "mistakes": [mistake]},
        "one-prompt": {"step": 0, "reason": "It guessed."},
    }
    for _ in ("the reading", "the confirmation"):
        for question in folder.glob("*/*.txt"):
            assert "mistake_step" not in question.read_text()
            question.with_suffix(".json").write_text(json.dumps(answers[question.parent.name]))
        benchmark(logs, "--questions", folder)
    done = benchmark(logs, "--questions", folder)
    assert (done.returncode, our_rates(done.stdout)) == (0, [[100.0, 100.0]])
    assert "1 steps won and 0 lost" in done.stdout
