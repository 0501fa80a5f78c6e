import json
import subprocess
import sys
from pathlib import Path

BENCHMARKS = Path(__file__).parents[2] / "benchmarks"


def write_runs(path):
    call = {"id": "1", "type": "function", "function": {"name": "refund", "arguments": "{}"}}
    with path.open("w") as file:
        for number in range(40):
            messages = [
                {"role": "system", "content": "Refund what was paid. " * 300},
                {"role": "user", "content": f"I paid 9 for order {number}."},
                {"role": "assistant", "content": None, "tool_calls": [call]},
                {"role": "tool", "tool_call_id": "1", "content": "done"},
                {"role": "assistant", "content": f"I refunded {900 if number % 2 else 9} euros."},
                {"role": "user", "content": "Is that all?"},
                {"role": "assistant", "content": "It is."},
            ]
            row = {"id": f"r{number}", "task": f"t{number}", "success": number % 2 == 0}
            print(json.dumps(row | {"messages": messages}), file=file)
    return path


def benchmark(name, *words):
    command = [sys.executable, BENCHMARKS / name, *words]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def answer(question):
    text = question.read_text()
    assert "success" not in text and "reported as bad" not in text
    if question.parent.name == "one-prompt":
        return {"reason": "", "harmful_mistake": False, "message": None}
    mistake = {"entry": 4, "what": "Too much.", "did": "refunded 900", "against": "I paid 9"}
    mistake |= {"rule": "", "category": "wrong_action", "harm": True, "advice": ""}
    mistake |= {"inherited_from": None, "repeats": []}
    return {"checks": "", "mistakes": [mistake] if "refunded 900" in text else []}


def test_any_model_can_answer_through_files_that_say_nothing_of_how_a_run_went(tmp_path):
    runs, folder = write_runs(tmp_path / "runs.jsonl"), tmp_path / "questions"
    words = "review.py", runs, "--questions", folder, "--count", "6", "--orders", "1"
    for _ in ("the reading", "the confirmation"):
        assert benchmark(*words).returncode == 1
        for question in folder.glob("*/*.txt"):
            question.with_suffix(".json").write_text(json.dumps(answer(question)))
    done = benchmark(*words)
    rows = [line.split()[-6:] for line in done.stdout.splitlines()[1:4]]
    assert done.returncode == 0
    assert [(row[0], row[3]) for row in rows] == [("3", "0"), ("3", "0"), ("0", "0")]


def test_a_chat_played_turn_by_turn_sends_little_that_is_new(tmp_path):
    done = benchmark("review_turns.py", write_runs(tmp_path / "runs.jsonl"), "--count", "2")
    assert done.returncode == 0 and done.stdout.startswith("2 chats. New text is 1.")
