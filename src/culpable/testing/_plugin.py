"""The pytest plugin, which collects `*.case.json` files."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from culpable._model.errors import InputError
from culpable._monitor.monitor import Monitor
from culpable._spec import specs_of
from culpable._text import one_line
from culpable.testing._case import SUFFIX, Case, Expectation, load

if TYPE_CHECKING:
    from _pytest.terminal import TerminalReporter

_PROPERTY = "culpable_case"


@pytest.fixture
def culpable_pipeline() -> object:
    """Override this to return your watched graph, or the function that a run calls."""
    return None


@pytest.fixture
def culpable_agents(culpable_pipeline: object) -> object:
    """Today's specs. The default is the graph's, or the agents in the pipeline's module."""
    if hasattr(type(culpable_pipeline), "__culpable_specs__"):
        return culpable_pipeline
    return sys.modules.get(getattr(culpable_pipeline, "__module__", ""), {})


@pytest.fixture
def culpable_monitor(culpable_pipeline: object) -> Monitor:
    """Gives the judge and the outcome check. The default is the graph's, or `Monitor()`."""
    find = getattr(type(culpable_pipeline), "__culpable_monitor__", None)
    return find(culpable_pipeline) if find else Monitor()


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    return CaseFile.from_parent(parent, path=file_path) if file_path.name.endswith(SUFFIX) else None


class CaseFile(pytest.File):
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
            runner = CaseRunner(case, culpable_pipeline, agents, culpable_monitor)
            if wrong := runner.alone(expected) if expected else runner.whole():
                pytest.fail("\n".join(map(one_line, wrong.split("\n"))), pytrace=False)

        item = CaseTest.from_parent(self, name=name, callobj=test)
        item.user_properties.append((_PROPERTY, (self.nodeid, case.weight)))
        return item


class CaseTest(pytest.Function):
    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, f"{self.path.name.removesuffix(SUFFIX)}: {self.name}"


def pytest_terminal_summary(terminalreporter: "TerminalReporter") -> None:
    weights: dict[str, int] = {}
    broken: set[str] = set()
    for outcome in ("passed", "failed", "error"):
        for report in terminalreporter.stats.get(outcome, ()):
            if found := dict(getattr(report, "user_properties", ())).get(_PROPERTY):
                weights[found[0]] = found[1]
                broken.update([found[0]] if outcome != "passed" else [])
    if not weights:
        return
    total = sum(weights.values())
    held = total - sum(weights[name] for name in broken)
    terminalreporter.section("culpable")
    terminalreporter.line(
        f"{len(weights) - len(broken)} of {len(weights)} cases hold, "
        f"which stand for {held:,} of {total:,} recorded runs"
    )
    for name in sorted(broken, key=lambda name: (-weights[name], name)):
        terminalreporter.line(f"{weights[name]:>8,}  {name}")
