"""Judges and questions for benchmarks that any model can answer."""

import argparse
import hashlib
from pathlib import Path
from typing import Any

from culpable import Question, Run
from culpable._evidence.judging.prompt import asking_for
from culpable._runtime.plugins import judge_named

_ONE_PROMPT = """\
A multi-agent system was given this task, and failed at it:

{task}

This is its log:

{steps}

Which step was decisive? That is the earliest mistake whose correction would have let the system \
succeed. Give your reason, and then the step's number."""

ONE_PROMPT_SCHEMA = {
    "type": "object",
    "properties": {"reason": {"type": "string"}, "step": {"type": "integer"}},
    "required": ["reason", "step"],
    "additionalProperties": False,
}


def one_prompt(run: Run) -> str:
    """The plain question that the analysis has to beat: the whole log, with nothing cut."""
    steps = (f"Step {step.index}, {step.agent}:\n{step.output}" for step in run.steps)
    return _ONE_PROMPT.format(task=run.input, steps="\n\n".join(steps))


def parser_for(description: str | None) -> argparse.ArgumentParser:
    """A parser that takes a file of conversations, and who answers the questions on them."""
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("runs", type=Path, metavar="RUNS.jsonl")
    answered = parser.add_mutually_exclusive_group(required=True)
    answered.add_argument("--judge", metavar="SPEC", help="such as openai:gpt-4.1")
    answered.add_argument("--questions", type=Path, metavar="FOLDER")
    return parser


def judges_for(options: argparse.Namespace, *folders: str) -> list[Any]:
    """A judge for each kind of question. With `--questions`, each has one of these `folders`."""
    if options.questions:
        return [FolderJudge(options.questions / folder) for folder in folders]
    return [judge_named(options.judge)] * len(folders)


class FolderJudge:
    """Writes each question to `NAME.txt`, and reads its answer from `NAME.json` once that is there.

    A name is a hash of the question, so it tells nothing of the log, and an answer is never stale.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def grade(self, question: Question) -> str:
        return self._answer_to(question.prompt)

    def generate(self, prompt: str, schema: Any) -> str:
        return self._answer_to(asking_for(prompt, schema))

    def _answer_to(self, text: str) -> str:
        question = self._folder / f"{hashlib.sha256(text.encode()).hexdigest()[:12]}.txt"
        if (answer := question.with_suffix(".json")).exists():
            return answer.read_text(encoding="utf-8-sig")
        self._folder.mkdir(parents=True, exist_ok=True)
        question.write_text(text, encoding="utf-8")
        raise LookupError(f"{question} has no answer yet")


class Metered:
    """Keeps the text of each prompt that a judge is asked to generate from, schema included."""

    def __init__(self, judge: Any) -> None:
        self._judge = judge
        self.prompts: list[str] = []

    def __getattr__(self, name: str) -> Any:
        return getattr(self._judge, name)

    @property
    def characters(self) -> int:
        return sum(map(len, self.prompts))

    def generate(self, prompt: str, schema: Any) -> Any:
        self.prompts.append(asking_for(prompt, schema))
        return self._judge.generate(prompt, schema)
