"""Agents as classes that share their notes, with a review loop. It needs no key.

    python examples/newsroom.py [--healthy]

The writer's first draft has no byline, and the editor sends it back, so that failure is recovered.
The mistake that reaches the page is the researcher's, who wrote a wrong figure into the notes.
"""

import argparse
import logging
from typing import Any

from culpable import Monitor, Step, agent, grounded, why

REPORT = "The new tram line carried 48000 passengers in its first week."
Notes = dict[str, Any]


def has_a_byline(step: Step) -> bool:
    return "By the city desk" in step.output


class Researcher:
    def __init__(self, notes: Notes, misreads: bool) -> None:
        self.notes = notes
        self.misreads = misreads

    @agent(checks=[grounded])
    def run(self, report: str) -> None:
        figure = next(word for word in report.split() if word.isdigit())
        figure = figure[1] + figure[0] + figure[2:] if self.misreads else figure
        self.notes["fact"] = f"{figure} passengers rode the tram"


class Writer:
    def __init__(self, name: str, notes: Notes) -> None:
        self.name = name
        self.notes = notes

    @agent(checks=[grounded, has_a_byline])
    def run(self, feedback: str | None) -> str:
        story = f"In its first week, {self.notes['fact']}."
        return f"{story} By the city desk." if feedback else story


class Editor:
    @agent
    def run(self, story: str) -> dict[str, Any]:
        return {"approved": "By " in story, "feedback": "Add a byline."}


def newsroom(report: str, misreads: bool) -> str:
    notes: Notes = {}
    writer, editor, feedback = Writer("city", notes), Editor(), None
    Researcher(notes, misreads).run(report)
    while not (review := editor.run(story := writer.run(feedback)))["approved"]:
        feedback = review["feedback"]
    return story


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--healthy", action="store_true", help="the researcher reads it right")
    args = parser.parse_args()
    logging.disable(logging.WARNING)

    result = Monitor().run(newsroom, REPORT, not args.healthy)
    print(f"{result.output}\n\n{result.verdict}")
    if found := why(result.run, "84000"):
        print(f"\n{found}")


if __name__ == "__main__":
    main()
