"""A verdict as HTML for a notebook. Styles are inline: notebooks strip or leak style sheets."""

import html
from collections.abc import Iterator

from culpable._model.sections import Section, Summary
from culpable._model.text import one_line, quoted, shortened
from culpable._model.workers import label_at

_MOST_STEPS = 30
# Tints over the notebook's own colours, so that light and dark themes both work.
_RED, _AMBER, _GREEN, _GREY = "225,60,60", "215,145,20", "35,160,100", "128,128,128"
_TINTS = {
    **dict.fromkeys(("attributed", "cause"), _RED),
    **dict.fromkeys(("unexplained", "likely", "secondary"), _AMBER),
    "passed": _GREEN,
}
_TAGS = {"likely": "likely cause"}
_CELL = (
    "text-align:left;vertical-align:baseline;padding:3px 14px 3px 0;border:0;overflow-wrap:anywhere"
)


def html_of(summary: Summary) -> str:
    """Return a card with a verdict's sections, the run's steps and the offending fields."""
    tint = _TINTS.get(summary.status, _GREY)
    rows = [row for section in summary.sections for row in _rows(section)]
    table = "".join(
        f'<tr style="background:none"><td style="{_CELL};opacity:.7;white-space:nowrap">{label}'
        f'</td><td style="{_CELL}">{content}</td></tr>'
        for label, content in rows
    )
    # The two classes keep MathJax from reading a pair of prices as a formula.
    return (
        '<div class="tex2jax_ignore mathjax_ignore" style="font:13px/1.5 system-ui,sans-serif;'
        f"max-width:860px;padding:12px 16px;border:1px solid rgba({_GREY},.35);"
        f'border-left:4px solid rgb({tint});border-radius:8px">'
        f"<div>{_chip(f'<b>{summary.status}</b>', tint)} <b>{_text(summary.run.name)}</b> "
        f'<span style="opacity:.7">run {_text(summary.run.id)}</span></div>'
        f'<div style="margin:6px 0">{" ".join(_steps(summary))}</div>'
        f'<table style="margin:0;border:0;font:inherit;color:inherit;table-layout:auto">{table}'
        "</table></div>"
    )


def _rows(section: Section) -> Iterator[tuple[str, str]]:
    for label, text in section.rows():
        yield label, _text(text)
    for problem in section.problems[:5]:
        got = "missing" if problem.missing else quoted(problem.got)
        field = _chip(f"<code>{_text(problem.path or 'the value')}: {_text(got)}</code>", _RED)
        yield "field", f"{field} expected {_text(problem.expected)}"


def _steps(summary: Summary) -> Iterator[str]:
    """Yield a chip for each outermost step, and for each step that a section speaks of."""
    run = summary.run
    tags: dict[int | None, str] = {}
    for section in summary.sections:
        for index in section.steps:
            tags.setdefault(index, section.label)
    steps = [step for step in run.steps if step.parent is None or step.index in tags]
    if len(steps) < 3:
        steps = list(run.steps)
    is_in_a_gap = False
    for number, step in enumerate(steps):
        tag = tags.get(step.index, "")
        is_shown = number < _MOST_STEPS or tag in ("cause", "likely")
        if is_shown:
            name = label_at(run, step.index) if tag else step.label
            content = f"{step.index} {_text(shortened(name, 60))}"
            if tag:
                content += f" <b>{_TAGS.get(tag, tag)}</b>"
            yield _chip(content, _TINTS.get(tag, _GREY))
        elif not is_in_a_gap:
            yield "..."
        is_in_a_gap = not is_shown


def _chip(content: str, tint: str) -> str:
    return (
        '<span style="display:inline-block;margin:2px 0;padding:0 8px;border-radius:6px;'
        f'background:rgba({tint},.16);border:1px solid rgba({tint},.4)">{content}</span>'
    )


def _text(text: str) -> str:
    return html.escape(one_line(shortened(text, 600)))
