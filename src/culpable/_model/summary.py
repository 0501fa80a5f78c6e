"""The parts of a printed verdict. Every renderer takes these, and none reads another's text."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from culpable._model.evidence import Problem
from culpable._model.run import Run
from culpable._model.text import one_line

LABEL_WIDTH = 10
LINES_SHOWN = 3


class Section(NamedTuple):
    """Lines under one label. A section with no lines is not printed."""

    label: str
    lines: Sequence[str]
    steps: Sequence[int | None] = ()
    """The steps that a notebook tags with the label."""
    problems: Sequence[Problem] = ()
    """The offending fields, which a notebook lists below the lines."""

    def rows(self) -> Iterator[tuple[str, str]]:
        """The label and the escaped text of the first few lines, then a count of the rest."""
        for line in self.lines[:LINES_SHOWN]:
            yield self.label, one_line(line)
        if len(self.lines) > LINES_SHOWN:
            yield "", f"and {len(self.lines) - LINES_SHOWN} more"


class Summary(NamedTuple):
    """A verdict as a heading and sections."""

    status: str
    run: Run
    sections: Sequence[Section]

    @property
    def heading(self) -> str:
        return one_line(f"{self.status}: {self.run.name} (run {self.run.id})")

    def rows(self) -> list[tuple[str, str]]:
        return [row for section in self.sections for row in section.rows()]

    def with_facts(self, **facts: str | None) -> "Summary":
        """This summary with a first section for each fact that is not empty."""
        first = [Section(label, [text]) for label, text in facts.items() if text]
        return self._replace(sections=[*first, *self.sections])

    def __str__(self) -> str:
        rows = (f"  {label:<{LABEL_WIDTH}} {text}" for label, text in self.rows())
        return "\n".join([self.heading, *rows])
