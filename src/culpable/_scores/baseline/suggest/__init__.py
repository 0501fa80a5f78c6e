"""Writes what a baseline has learnt as a Python module of contracts and checks."""

import ast

from culpable._contracts.spec import WILDCARD
from culpable._scores.baseline.learnt import BaselineRules
from culpable._scores.baseline.suggest.checks import checks_for
from culpable._scores.baseline.suggest.models import Models, held
from culpable._scores.baseline.suggest.source import (
    Names,
    bracketed,
    camel_case,
    snake_case,
    string,
)

__all__ = ["module_of"]

_HEAD = '''"""Contracts and checks that `culpable suggest` learnt from {runs:,} good runs.

They say what has happened, not what should. Read them, and loosen or delete what is
only chance. Then pass `agents` to `Monitor(agents=...)` or to `--agents`.
"""'''


def module_of(rules: BaselineRules) -> str | None:
    """Return the module's source, or `None` if no agent has a rule."""
    names = Names("Any", "Literal", "BaseModel", "Field", "Step", "agent", "agents")
    models = Models(names)
    functions: list[list[str]] = []
    entries: list[str] = []
    for agent in rules.own_agents:
        if agent == WILDCARD:
            continue
        options = _contracts(agent, rules, models)
        checks = _checks(agent, rules, names)
        if checks:
            functions += checks.values()
            options += bracketed("checks=[", list(checks), "],", " " * 8)
        if options:
            entries += [f"    {string(agent)}: agent(", *options, "    ),"]
    if not entries:
        return None
    blocks = [*models.definitions, *functions, ["agents = {", *entries, "}"]]
    body = "\n\n\n".join(map("\n".join, blocks))
    blank_lines = "\n\n" if body.startswith(("class ", "def ")) else "\n"
    return f"{_HEAD.format(runs=rules.runs)}\n\n{_imports(body)}\n{blank_lines}{body}\n"


def _contracts(agent: str, rules: BaselineRules, models: Models) -> list[str]:
    """Return the lines with an agent's `accepts=` and `returns=`."""
    lines = []
    sides = ("accepts", rules.inputs, "Input"), ("returns", rules.outputs, "Output")
    for option, norms, noun in sides:
        norm = norms.get(agent)
        if norm is None or norm.types is None:
            continue
        annotation = models.contract(norm, camel_case(agent, "agent") + noun)
        if annotation:
            lines.append(f"        {option}={annotation},  # {held(norm.types.rule)}")
    return lines


def _checks(agent: str, rules: BaselineRules, names: Names) -> dict[str, list[str]]:
    """Return the lines of each of an agent's checks, by the function's name."""
    if agent not in rules.outputs:
        return {}
    functions = {}
    prefix = snake_case(agent, "agent")[:20].strip("_")
    for check in checks_for(rules.outputs[agent], rules.by_agent.get(agent)):
        name = names.new(f"{prefix}_{check.name}")
        body = (f'"""Held {held(check.rule)}."""', *check.body)
        functions[name] = [f"def {name}(step: Step) -> bool:", *(f"    {line}" for line in body)]
    return functions


def _imports(body: str) -> str:
    used = {node.id for node in ast.walk(ast.parse(body)) if isinstance(node, ast.Name)}

    def line(module: str, *offered: str) -> str:
        wanted = [name for name in offered if name in used]
        return f"from {module} import {', '.join(wanted)}\n" if wanted else ""

    standard = line("typing", "Any", "Literal")
    third_party = line("culpable", "Step", "agent") + line("pydantic", "BaseModel", "Field")
    return f"{standard}\n{third_party}".strip()
