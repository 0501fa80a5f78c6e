"""The graph of inherited mistakes, the graph of retries, and the steps that each puts forward."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from culpable._evidence.detectors import DETECTORS
from culpable._evidence.dialogue import is_person
from culpable._evidence.trajectory.findings import Findings
from culpable._graph.episode import episode_of, producers_of
from culpable._graph.traverse import leading_to, path_from
from culpable._model import Hint, Run
from culpable._model.run import is_traced

_PER_GRAPH = 2


@dataclass(frozen=True)
class Candidate:
    step: int
    category: str
    what: str
    related: tuple[int, ...]
    """The path that the mistake took to the failure, or the steps of the loop."""


class Dependencies:
    """Who used whose output, as far as it leads to the step where the failure shows."""

    def __init__(self, run: Run, findings: Findings) -> None:
        self.run = run
        ends = producers_of(run)
        self.failure = ends[-1] if findings.failure_step is None else findings.failure_step
        links = [link for link in episode_of(run).links if link.source >= 0 and link.target >= 0]
        firm = {(link.source, link.target) for link in links if link.relation == "uses"}
        firm |= findings.uses
        for task in findings.subtasks:
            firm |= {
                (step, task.last) for step in range(task.first, task.last) if self._unseen(step)
            }
            if task.rests_on is not None:
                firm.add((task.rests_on, task.first))
        for step, mistake in findings.mistakes.items():
            if mistake.inherited_from is not None:
                firm.add((mistake.inherited_from, step))
        every = firm | {(link.source, link.target) for link in links}
        self._routes = [
            leading_to([self.failure], sorted(firm)),
            leading_to([self.failure], sorted(every)),
            leading_to(ends, sorted(every)),
        ]

    def path_from(self, step: int) -> tuple[int, ...] | None:
        """The shortest way to the failure, by known edges before assumed ones."""
        return next((tuple(path_from(step, each)) for each in self._routes if step in each), None)

    def mattered(self, step: int) -> bool:
        return self._unseen(step) or bool(self.run.steps[step].effects or self.path_from(step))

    def _unseen(self, step: int) -> bool:
        """Whether its output may have gone somewhere that no edge shows."""
        return not is_traced(self.run.steps[step])


def _lasting_mistakes(
    findings: Findings, hints: Sequence[Hint], flow: Dependencies
) -> Iterator[Candidate]:
    """Where each line of inheritance starts, earliest first; then what only code flagged."""
    mistakes = findings.mistakes
    lines: dict[int, list[int]] = {}
    for step in sorted(mistakes):
        line, lasted = [step], True
        while line[-1] in mistakes and (source := mistakes[line[-1]].inherited_from) is not None:
            line.append(source)
        for each in line:
            # A correction that came after a mistake had spread does not call back the copies.
            corrected_at = mistakes[each].corrected_at if each in mistakes else None
            lasted &= corrected_at is None or (each != step and corrected_at < step)
        if lasted and flow.mattered(step):
            lines[line[-1]] = line[::-1]
    for root, line in sorted(lines.items()):
        onward = flow.path_from(line[-1]) or line[-1:]
        what = mistakes[root if root in mistakes else line[1]].what
        yield Candidate(root, "propagated_mistake", what, (*line[:-1], *onward))
    # An heir is tested too, in case the step that the judge traced it to was sound.
    for _, (_, *heirs) in sorted(lines.items()):
        for heir in heirs[:1]:
            path = flow.path_from(heir) or (heir,)
            yield Candidate(heir, "propagated_mistake", mistakes[heir].what, path)
    for hint in hints:
        detector = DETECTORS[hint.kind]
        is_suspect = detector.grade == "hint" and detector.to_judge == "suspect"
        if is_suspect and hint.step not in mistakes and flow.mattered(hint.step):
            path = flow.path_from(hint.step) or (hint.step,)
            yield Candidate(hint.step, hint.kind, hint.reason, path)


def _futile_retries(
    findings: Findings, hints: Sequence[Hint], flow: Dependencies
) -> Iterator[Candidate]:
    """The first step of each group of retries. Groups that share a step are one."""
    groups: list[tuple[set[int], str]] = []
    for steps, what in sorted(findings.retries.items()):
        joined = [group for group in groups if not group[0].isdisjoint(steps)]
        groups = [group for group in groups if group not in joined]
        merged = set(steps).union(*(members for members, _ in joined))
        groups.append((merged, joined[0][1] if joined else what))
    for members, what in sorted(groups, key=lambda group: min(group[0])):
        if any(map(flow.mattered, members)):
            yield Candidate(min(members), "loop", what, tuple(sorted(members)))


def _leads(findings: Findings, hints: Sequence[Hint], flow: Dependencies) -> Iterator[Candidate]:
    """The steps in which a detector saw a sign, earliest first."""
    for hint in sorted(hints, key=lambda hint: hint.step):
        if DETECTORS[hint.kind].grade != "hint" and flow.mattered(hint.step):
            path = flow.path_from(hint.step) or (hint.step,)
            yield Candidate(hint.step, hint.kind, hint.reason, path)


def shortlist(run: Run, findings: Findings, hints: Sequence[Hint]) -> list[Candidate]:
    """Up to two steps from each graph and two leads, earliest first."""
    flow = Dependencies(run, findings)
    chosen: dict[int, Candidate] = {}
    for graph in (_lasting_mistakes, _futile_retries, _leads):
        blamable = (
            each for each in graph(findings, hints, flow) if not is_person(run.steps[each.step])
        )
        for candidate in itertools.islice(blamable, _PER_GRAPH):
            chosen.setdefault(candidate.step, candidate)
    return [chosen[step] for step in sorted(chosen)]
