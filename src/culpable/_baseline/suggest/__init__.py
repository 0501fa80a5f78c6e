"""Writes what a baseline has learnt as a Python module of contracts and checks."""

import ast

from culpable._baseline.norms import Norm
from culpable._baseline.portrait import Portrait
from culpable._baseline.suggest.checks import checks_for
from culpable._baseline.suggest.models import Models, held
from culpable._baseline.suggest.source import Names, bracketed, camel_case, snake_case, string
from culpable._spec import WILDCARD

__all__ = ["module_of"]

_IMPORTS = {"typing": ("Any", "Literal"), "pydantic": ("BaseModel", "Field")}
_HEAD = '''"""Contracts and checks that `culpable suggest` learnt from {runs:,} good runs.

They say what has happened, not what should. Read them, and loosen or delete what is
only chance. Then pass `agents` to `Monitor(agents=...)` or to `--agents`.
"""'''


def module_of(portrait: Portrait) -> str | None:
    """The module's source, or `None` if no agent has a rule."""
    names = Names("Any", "Literal", "BaseModel", "Field", "Step", "agent", "agents")
    models = Models(names)
    functions: list[list[str]] = []
    entries: list[str] = []
    for name in portrait.own_agents:
        if name == WILDCARD:
            continue
        options, output = [], portrait.outputs.get(name)
        given = portrait.inputs.get(name)
        for option, norm, noun in (("accepts", given, "Input"), ("returns", output, "Output")):
            if norm and (written := models.contract(norm, camel_case(name, "agent") + noun)):
                options.append(f"        {option}={written},{_evidence(norm)}")
        checks = []
        for check in checks_for(output, portrait.conducts.get(name)) if output else ():
            checks.append(names.new(f"{snake_case(name, 'agent')[:20].strip('_')}_{check.name}"))
            lines = (f'"""Held {held(check.rule)}."""', *check.body)
            functions.append(
                [f"def {checks[-1]}(step: Step) -> bool:", *(f"    {s}" for s in lines)]
            )
        options += bracketed("checks=[", checks, "],", " " * 8) if checks else []
        entries += [f"    {string(name)}: agent(", *options, "    ),"] if options else []
    if not entries:
        return None
    blocks = [*models.definitions, *functions, ["agents = {", *entries, "}"]]
    body = "\n\n\n".join(map("\n".join, blocks))
    gap = "\n" * (2 if body.startswith(("class ", "def ")) else 1)
    return f"{_HEAD.format(runs=portrait.runs)}\n\n{_imports(body)}\n{gap}{body}\n"


def _evidence(norm: Norm) -> str:
    return f"  # {held(norm.types.rule)}" if norm.types else ""


def _imports(body: str) -> str:
    used = {node.id for node in ast.walk(ast.parse(body)) if isinstance(node, ast.Name)}
    typing, pydantic = (
        [f"from {module} import {', '.join(wanted)}"]
        if (wanted := [name for name in offered if name in used])
        else []
        for module, offered in _IMPORTS.items()
    )
    ours = f"from culpable import {'Step, ' * ('Step' in used)}agent"
    return "\n\n".join(map("\n".join, filter(None, (typing, [ours, *pydantic]))))
