"""A run's episode graph as a Mermaid flowchart."""

import re

from culpable._model import Run
from culpable._model.graph.episode import ANSWER, INPUT, episode_of, role_of_step
from culpable._model.text import one_line, shortened

_SHAPES = {"tool": ("[[", "]]"), "model": ("(", ")"), "router": ("{{", "}}")}
_ARROWS = {"produces": "==>", "uses": "-->"}


def mermaid(run: Run) -> str:
    """Return a run's episode graph as a Mermaid flowchart. What went unused is drawn dashed.

    Args:
        run: The run to draw, such as `verdict.run`.

    Example:
        >>> from culpable import Run, Step
        >>> mermaid(Run(id="1", steps=(Step(index=0, agent="draft"),))).splitlines()[0]
        'flowchart TD'
    """
    episode = episode_of(run)
    lines = ["flowchart TD", 'input(["run input"])', 'answer(["final answer"])']
    for step in run.steps:
        left, right = _SHAPES.get(role_of_step(step), ("[", "]"))
        lines.append(f'{_node(step.index)}{left}"{_label(step.label)} ({step.index})"{right}')
        if step.error:
            lines[-1] += ":::failed"
    for source, target, relation in episode.links:
        arrow = _ARROWS.get(relation, "-.->")
        lines.append(f"{_node(source)} {arrow}|{relation.replace('_', ' ')}| {_node(target)}")
    names = dict.fromkeys([*episode.unused_agents, *(place for _, place in episode.unused_routes)])
    unused = {name: f"u{number}" for number, name in enumerate(names)}
    lines += [f'{node}["{_label(name)}"]:::unused' for name, node in unused.items()]
    for index, place in episode.unused_routes:
        lines.append(f"{_node(index)} -.-x|not taken| {unused[place]}")
    lines.append("classDef unused stroke-dasharray:4 4,opacity:0.6")
    lines.append("classDef failed stroke:#c0392b,stroke-width:2px")
    return "\n    ".join(lines) + "\n"


def _node(index: int) -> str:
    return {INPUT: "input", ANSWER: "answer"}.get(index, f"s{index}")


def _label(text: str) -> str:
    # Mermaid reads quotes, HTML, Markdown and directives inside labels; an entity code is inert.
    text = one_line(shortened(text, 80))
    return re.sub(r"[^\w .-]", lambda sign: f"#{ord(sign[0])};", text) or "#32;"
