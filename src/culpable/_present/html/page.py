"""The report: one HTML file that holds its own styles, script and data."""

import base64
import hashlib
import html
from collections.abc import Callable, Collection, Iterable, Sequence
from importlib.resources import files
from string import Template

from culpable._model import Verdict
from culpable._model.scores import Drift, Scores
from culpable._present.html import examples
from culpable._present.html.figures import figures_of, text
from culpable._present.html.pipeline import pipeline_of

_RUN_BYTES = 6_000_000
_PAGE_BYTES = 9_000_000
_SCRIPTS = ("elements.js", "graph.js", "overview.js", "inspector.js", "main.js")


def page_of(
    scores: Scores,
    baseline: Scores | None,
    drift: Sequence[Drift],
    fetch: Callable[[Collection[str]], Iterable[Verdict]],
) -> str:
    """The page's HTML. `fetch` gives the verdicts on the runs with some ids, if it finds them."""
    figures, left_out = figures_of(scores, baseline, drift)
    places: dict[str, int] = {}
    data = {
        "runs": scores.runs,
        "statuses": scores.statuses,
        "baseline": baseline and {"runs": baseline.runs, "rate": baseline.overall.rate},
        "leftOut": left_out,
        "figures": [f.to_json(lambda id: places.setdefault(id, len(places))) for f in figures],
        "ids": [text(run_id, 80) for run_id in places],
    }
    budget = min(_RUN_BYTES, _PAGE_BYTES - len(examples.script_safe(data).encode()))
    kept = examples.examples_of(fetch(examples.ranked_ids(figures).keys()), figures, budget)
    names = [text(name, 40) for name, _ in kept.names.most_common(4)]
    data["name"] = name = ", ".join(names[:3]) + ", ..." * (len(names) > 3) or "Runs"
    data["pipeline"] = pipeline_of(figures, kept.control)
    style = _asset("report.css")
    script = "\n".join(['"use strict";', *map(_asset, _SCRIPTS)])
    return Template(_asset("report.html")).substitute(
        title=html.escape(name),
        style=style,
        style_hash=_hash(style),
        script=script,
        script_hash=_hash(script),
        data=examples.script_safe(data),
        runs=f"[{','.join(kept.runs.get(run_id, 'null') for run_id in places)}]",
    )


def _asset(name: str) -> str:
    return (files(__package__) / "assets" / name).read_text(encoding="utf-8")


def _hash(content: str) -> str:
    return "sha256-" + base64.b64encode(hashlib.sha256(content.encode()).digest()).decode()
