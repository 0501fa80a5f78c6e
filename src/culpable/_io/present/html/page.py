"""The report: one HTML file that holds its own styles, script and data."""

import base64
import hashlib
import html
import tempfile
from collections.abc import Callable, Collection, Iterable, Sequence
from importlib.resources import files
from string import Template
from typing import NamedTuple

from culpable._io.present.html.examples import Examples, Shortlist
from culpable._io.present.html.figures import figures_of, headline_of, text
from culpable._io.present.html.pipeline import pipeline_of
from culpable._io.present.html.values import script_safe, size_of
from culpable._io.present.units import first_few
from culpable._model import Verdict
from culpable._model.scores import Drift, Scores

_DATA_BYTES = 9_700_000
_SCRIPTS = (
    "elements.js",
    "values.js",
    "search.js",
    "payload.js",
    "graph.js",
    "overview.js",
    "runs.js",
    "inspector.js",
    "place.js",
    "main.js",
)


class Scored(NamedTuple):
    """Some runs' scores, and the way back to the runs."""

    scores: Scores
    fetch: Callable[[Collection[str]], Iterable[Verdict]]
    """Gives the verdicts on the runs with some ids, if it finds them."""
    paths: str | None
    """Where they are, as words for a shell. `None` if only their scorecard was saved."""


def page_of(
    now: Scored, shortlist: Shortlist, baseline: Scored | None, drift: Sequence[Drift]
) -> str:
    """The page's HTML."""
    figures, left_out = figures_of(now.scores, baseline.scores if baseline else None, drift)
    with tempfile.TemporaryFile() as spool:
        kept = Examples(figures, shortlist, spool)
        kept.collect(now.fetch(kept.wanted(of_baseline=False)), of_baseline=False)
        if baseline:
            kept.collect(baseline.fetch(kept.wanted(of_baseline=True)), of_baseline=True)
        names = [text(name, 40) for name, _ in kept.names.most_common(4)]
        name = first_few(names, 3) or "Runs"
        ids: dict[str, int] = {}
        data = script_safe(
            {
                "name": name,
                "runs": now.scores.runs,
                "statuses": now.scores.statuses,
                "paths": now.paths,
                "baseline": baseline and {"runs": baseline.scores.runs, "paths": baseline.paths},
                "leader": headline_of(now.scores),
                "leftOut": left_out,
                "figures": [f.to_json(lambda id: ids.setdefault(id, len(ids))) for f in figures],
                "ids": list(ids),
                "pipeline": pipeline_of(figures, kept.control),
            }
        )
        runs = kept.to_json(_DATA_BYTES - size_of(data))
    style = _asset("report.css")
    script = "\n".join(['"use strict";', *map(_asset, _SCRIPTS)])
    return Template(_asset("report.html")).substitute(
        title=html.escape(name),
        style=style,
        style_hash=_hash(style),
        script=script,
        script_hash=_hash(script),
        data=data,
        runs=runs,
        values=kept.values.to_json(),
    )


def _asset(name: str) -> str:
    return (files(__package__) / "assets" / name).read_text(encoding="utf-8")


def _hash(content: str) -> str:
    return "sha256-" + base64.b64encode(hashlib.sha256(content.encode()).digest()).decode()
