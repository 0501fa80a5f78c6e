import json
import subprocess
import sys
from pathlib import Path

BENCHMARK = Path(__file__).parents[2] / "benchmarks" / "actions.py"


def row(item, success):
    call = {"id": "1", "function": {"name": "refund", "arguments": json.dumps({"item": item})}}
    messages = [
        {"role": "user", "content": "Refund the rug."},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": "It went through."},
    ]
    wrong_write = None if success else 1
    return {"id": item, "success": success, "first_wrong_write": wrong_write, "messages": messages}


def test_the_questions_show_nothing_after_the_call_and_their_answers_are_counted(tmp_path):
    runs, folder = tmp_path / "runs.jsonl", tmp_path / "questions"
    runs.write_text("\n".join(map(json.dumps, [row("lamp", False), row("rug", True)])))
    command = [sys.executable, BENCHMARK, runs, "--questions", folder]
    assert subprocess.run(command, capture_output=True, check=False).returncode == 1
    for question in folder.glob("*.txt"):
        text = question.read_text()
        assert (
            text.split("\nEnd of the record.")[0].splitlines()[-1].startswith("1 assistant calls")
        )
        mistake = dict.fromkeys(("what", "did", "against", "rule", "advice"), "")
        mistake |= {"entry": 1, "category": "wrong_action", "inherited_from": None, "repeats": []}
        answer = {"checks": "", "mistakes": [mistake | {"harm": "lamp" in text}]}
        question.with_suffix(".json").write_text(json.dumps(answer))
    assert subprocess.check_output(command, text=True).splitlines() == [
        "wrong writes blocked: 1 of 1",
        "right writes blocked: 0 of 1",
    ]
