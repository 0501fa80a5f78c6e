"""The graph of inherited mistakes, the graph of retries, and the steps that each puts forward."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from culpable._evidence.trajectory.findings import Findings
from culpable._graph.episode import episode_of, producers_of
from culpable._graph.traverse import leading_to, path_from
from culpable._model import Hint, Run
from culpable._model.run import is_traced

_MOST_MISTAKES = 4
_MOST_OTHERS = 2


@dataclass(frozen=True)
class Candidate:
    step: int
    category: str
    what: str
    related: tuple[int, ...]
    """The path that the mistake took to the failure, or the steps of the loop."""
    in_doubt: bool = False
    """The judge chose it, but the graphs say that it was corrected or went nowhere."""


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


def _lasting_mistakes(findings: Findings, flow: Dependencies) -> Iterator[Candidate]:
    """Where each line of inheritance starts, earliest first."""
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


def _futile_retries(findings: Findings, flow: Dependencies) -> Iterator[Candidate]:
    """The first repeat in each group of retries: the attempt before it could not have known.

    Groups that share a step are one.
    """
    groups: list[tuple[set[int], str]] = []
    for steps, what in sorted(findings.retries.items()):
        joined = [group for group in groups if not group[0].isdisjoint(steps)]
        groups = [group for group in groups if group not in joined]
        merged = set(steps).union(*(members for members, _ in joined))
        groups.append((merged, joined[0][1] if joined else what))
    for members, what in sorted(groups, key=lambda group: min(group[0])):
        if any(map(flow.mattered, members)):
            in_order = tuple(sorted(members))
            yield Candidate(in_order[1], "loop", what, in_order)


def _leads(signs: Sequence[Hint], flow: Dependencies) -> Iterator[Candidate]:
    """The steps in which a detector saw a sign, earliest first."""
    for sign in sorted(signs, key=lambda sign: sign.step):
        if flow.mattered(sign.step):
            path = flow.path_from(sign.step) or (sign.step,)
            yield Candidate(sign.step, sign.kind, sign.reason, path)


def _was_corrected(step: int, findings: Findings, lasting: dict[int, Candidate]) -> bool:
    mistake = findings.mistakes.get(step)
    return step not in lasting and mistake is not None and mistake.corrected_at is not None


def shortlist(run: Run, findings: Findings, signs: Sequence[Hint]) -> list[Candidate]:
    """The step that the reading thought decisive, and its rivals from each graph and the leads."""
    flow = Dependencies(run, findings)
    chosen: dict[int, Candidate] = {}
    for rivals, most in (
        (_lasting_mistakes(findings, flow), _MOST_MISTAKES),
        (_futile_retries(findings, flow), _MOST_OTHERS),
        (_leads(signs, flow), _MOST_OTHERS),
    ):
        for candidate in itertools.islice(rivals, most):
            chosen.setdefault(candidate.step, candidate)
    choices = [findings.decisive] if findings.decisive else findings.choices[:_MOST_OTHERS]
    for step, why, _ in choices:
        loop = next((steps for steps in findings.retries if step in steps), None)
        if loop and step not in findings.mistakes:
            found = Candidate(step, "loop", why, loop)
        else:
            found = Candidate(step, "propagated_mistake", why, flow.path_from(step) or (step,))
        in_doubt = not flow.mattered(step) or _was_corrected(step, findings, chosen)
        chosen[step] = replace(chosen.get(step, found), what=why, in_doubt=in_doubt)
    return [chosen[step] for step in sorted(chosen)]
