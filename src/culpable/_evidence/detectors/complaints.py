"""Detectors that follow what a user's comment says back into the run."""

import re
from collections.abc import Iterator

from culpable._evidence.detectors.scan import Finding, Scan
from culpable._graph.provenance import why
from culpable._model.signals import comments_in

_QUOTED = re.compile(
    r"""["\u201c]([^"\u201c\u201d]{2,80})["\u201d]|(?<!\w)['\u2018]([^'\u2018\u2019]{2,80})['\u2019](?!\w)"""
)
_FIGURE = re.compile(r"(?<![\w.,])([A-Z]{1,5}-?\d{2,}|\d+(?:[.,]\d+)*)(?:[ -]([a-z]{2,}))?")
_MOST_QUOTES = 8


def quoted_values(scan: Scan) -> Iterator[Finding]:
    """Each step that introduced a value which the user's comment quotes."""
    run, text = scan.run, comments_in(scan.signals)
    quotes = [[one or other] for one, other in _QUOTED.findall(text)]
    # A figure is tried with the word after it, and alone if it is long enough to be telling.
    quotes += [
        [f"{figure} {unit}"] * bool(unit) + [figure] * (len(figure) > 1)
        for figure, unit in _FIGURE.findall(text)
    ]
    for forms in quotes[:_MOST_QUOTES]:
        traced = (why(run, form) for form in forms if re.search(r"[^\W_]", form))
        found = next(filter(None, traced), None)
        if found and found.step is not None and found.in_result:
            reason = f"it introduced {found.value!r}, which the complaint quotes"
            yield Finding(found.step, reason)
