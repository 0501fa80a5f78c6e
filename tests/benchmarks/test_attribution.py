import importlib
from pathlib import Path

import pytest


@pytest.fixture
def benchmark(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    return importlib.import_module("attribution")


def test_every_pipeline_meets_at_least_ten_kinds_of_fault(benchmark):
    cases = list(benchmark.cases(1))
    assert len(benchmark.BUILDS) >= 12
    for name in benchmark.BUILDS:
        assert len({case.fault for case in cases if case.pipeline == name}) >= 10


def test_in_every_pipeline_a_visible_fault_is_blamed_and_its_twin_is_not(benchmark):
    wanted = ("wrong number", "recovered error")
    cases = [case for case in benchmark.cases(1) if (case.fault, case.decoy) == wanted]
    scores = [benchmark.score(case._replace(site="goods"), "all checks") for case in cases]
    assert all(each.visible for each in scores)
    for method in (benchmark.RULE, benchmark.REPLAY):
        assert benchmark.right_causes(scores, method) == len(benchmark.BUILDS)
    assert {each.blamed["first failed check"] for each in scores} == {"price"}
    assert all(each.alarms == {"first failed check"} for each in scores)


def test_where_steps_pass_values_a_loud_bystander_is_not_taken_for_the_cause(benchmark):
    cases = benchmark.cases(1, ["plain functions", "f-strings", "review loop"])
    chosen = [c for c in cases if (c.fault, c.decoy) == ("wrong number", "loud bystander")]
    scores = [benchmark.score(case._replace(site="goods"), "all checks") for case in chosen]
    assert benchmark.right_causes(scores, benchmark.RULE) == 3
    assert not any(benchmark.RULE in each.alarms for each in scores)
