"""The pytest plugin, which collects `*.case.json` files."""

import sys
from collections import defaultdict
from collections.abc import Generator, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from culpable._contracts.spec import specs_of
from culpable._model.errors import InputError
from culpable._model.text import counted, one_line, quoted
from culpable._monitor.monitor import Monitor, monitor_of
from culpable.testing._case import SUFFIX, Case, Expectation, load

if TYPE_CHECKING:
    from _pytest.terminal import TerminalReporter

_PROPERTY = "culpable_case"
_INPUTS = "culpable_inputs"
_FIXTURES = ("culpable_pipeline", "culpable_agents", "culpable_monitor")


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("culpable").addoption(
        "--replayable",
        action="store_true",
        help="let cases run the application: all that acts on the world is a tool "
        "or has effects=True",
    )


@pytest.fixture
def culpable_pipeline() -> object:
    """Override this to return your watched graph, or the function that a run calls."""
    return None


@pytest.fixture
def culpable_agents(culpable_pipeline: object) -> object:
    """Today's specs: a mapping of them, a list of decorated functions or a module.

    The default is the graph's, or the agents in the pipeline's module.
    """
    if hasattr(type(culpable_pipeline), "__culpable_specs__"):
        return culpable_pipeline
    return sys.modules.get(getattr(culpable_pipeline, "__module__", ""), {})


@pytest.fixture
def culpable_monitor(culpable_pipeline: object) -> Monitor:
    """Gives the judge and the outcome check. The default is the graph's, or `Monitor()`."""
    return monitor_of(culpable_pipeline)


@pytest.hookimpl(wrapper=True)
def pytest_fixture_setup(fixturedef: "pytest.FixtureDef[Any]") -> Generator[None, Any, Any]:
    """Keep the application from running while one of our fixtures imports it."""
    if fixturedef.argname not in _FIXTURES:
        return (yield)
    from culpable._replay.escapes import only_importing

    try:
        with only_importing(fixturedef.argname, stop=pytest.fail.Exception):
            return (yield)
    except InputError as error:
        raise pytest.fail.Exception(str(error), pytrace=False) from None


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    return CaseFile.from_parent(parent, path=file_path) if file_path.name.endswith(SUFFIX) else None


class CaseFile(pytest.File):
    """A `*.case.json` file, which gives a test for each checked agent and one for the run."""

    def collect(self) -> Iterator[pytest.Item]:
        try:
            case = load(self.path)
        except InputError as error:
            raise self.CollectError(str(error)) from None
        for expected in case.agents:
            if expected.expect != "unchecked":
                yield self._item(f"agent[{one_line(expected.agent)}]", case, expected)
        yield self._item("pipeline" if case.expect == "pass" else "cause", case, None)

    def _item(self, name: str, case: Case, expected: Expectation | None) -> pytest.Item:
        def test(culpable_pipeline: Any, culpable_agents: Any, culpable_monitor: Monitor) -> None:
            from culpable.testing._runner import CaseRunner

            agents = specs_of(culpable_agents)
            replayable = self.config.getoption("replayable")
            runner = CaseRunner(case, culpable_pipeline, agents, culpable_monitor, replayable)
            if expected:
                problem = runner.alone(expected)
            else:
                problems = [runner.whole(kept.run) for kept in case.inputs]
                item.user_properties.append((_INPUTS, _runs_behind(case, problems)))
                problem = _told(case, problems)
            if problem:
                pytest.fail("\n".join(map(one_line, problem.split("\n"))), pytrace=False)

        item = CaseTest.from_parent(self, name=name, callobj=test)
        item.user_properties.append((_PROPERTY, (self.nodeid, case.weight)))
        return item


def _runs_behind(case: Case, problems: list[str | None]) -> tuple[int, int, int]:
    """Return `tried`, `first` and `others` of `_Shown`, given what is wrong with each input."""
    runs = [kept.same_input for kept in case.inputs]
    first, *others = (
        0 if problem else count for count, problem in zip(runs, problems, strict=True)
    )
    return sum(runs), first, sum(others)


def _told(case: Case, problems: list[str | None]) -> str | None:
    if len(problems) == 1:
        return problems[0]
    return "\n\n".join(
        f"input {quoted(kept.run.input)} (run {kept.run.id}):\n{problem}"
        for kept, problem in zip(case.inputs, problems, strict=True)
        if problem
    )


class CaseTest(pytest.Function):
    """One test of a case. pytest reports it under the case's name."""

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, f"{self.path.name.removesuffix(SUFFIX)}: {self.name}"


@dataclass
class _Shown:
    """What the tests of one case have shown, in recorded runs."""

    weight: int = 0
    tried: int = 0
    """How many runs had an input that went through the whole pipeline."""
    first: int = 0
    others: int = 0
    """Those whose input passed: the one that the agents are tested on, and the rest."""
    is_broken: bool = False
    has_broken_agent: bool = False

    @property
    def held(self) -> int:
        return self.others if self.has_broken_agent else self.first + self.others


def pytest_terminal_summary(terminalreporter: "TerminalReporter") -> None:
    cases: dict[str, _Shown] = defaultdict(_Shown)
    for outcome in ("passed", "failed", "error"):
        for report in terminalreporter.stats.get(outcome, ()):
            properties = dict(getattr(report, "user_properties", ()))
            if _PROPERTY not in properties:
                continue
            name, weight = properties[_PROPERTY]
            case = cases[name]
            case.weight = weight
            case.is_broken |= outcome != "passed"
            if _INPUTS in properties and outcome != "error":
                case.tried, case.first, case.others = properties[_INPUTS]
            elif outcome != "passed":
                case.has_broken_agent = True
    if not cases:
        return
    holding = sum(bool(case.tried) and not case.is_broken for case in cases.values())
    total = sum(max(case.weight, case.tried) for case in cases.values())
    terminalreporter.section("culpable")
    terminalreporter.line(
        f"{holding} of {len(cases)} cases hold, and the inputs that pass are those of "
        f"{sum(case.held for case in cases.values()):,} of {total:,} recorded runs"
    )
    untried = total - sum(case.tried for case in cases.values())
    if untried:
        terminalreporter.line(
            f"{counted(untried, 'run')} had inputs that were not tried; "
            "`culpable verify` tries them all"
        )
    for name, case in sorted(cases.items(), key=lambda item: (-item[1].weight, item[0])):
        if case.is_broken:
            terminalreporter.line(f"{case.weight:>8,}  {name}")
