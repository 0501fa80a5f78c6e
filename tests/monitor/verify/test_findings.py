"""`verify` finds what running each version of an application for real does."""

import importlib
import itertools
from pathlib import Path

import pytest
from tests.monitor.verify.test_verify import counts

from culpable import Monitor

FINDING = {
    (True, False): "fixed",
    (True, True): "still_failing",
    (False, True): "newly_broken",
    (False, False): "still_good",
}
EVERY = 11  # No multiple of the numbers of faults and decoys, so each of them is met.


@pytest.mark.parametrize("has_outcome", [True, False])
def test_verify_agrees_with_the_live_verdicts_on_planted_faults(monkeypatch, has_outcome):
    monkeypatch.syspath_prepend(Path(__file__).parents[3] / "benchmarks")
    planted = importlib.import_module("attribution")
    cases, seen = list(planted.cases(1))[::EVERY], set()
    assert {case.pipeline for case in cases} == set(planted.BUILDS)
    for case in cases:
        monitor = Monitor(outcome=case.order.is_quoted if has_outcome else None, replayable=True)
        live = [planted.play(case, "all checks", healthy, monitor).verdict for healthy in (0, 1)]
        is_bad = [each.status in ("attributed", "unexplained") for each in live]
        for then, now in itertools.product((False, True), repeat=2):
            found = monitor.verify(live[then], planted.built(case, "all checks", now, monitor))
            expected = FINDING[is_bad[then], is_bad[now]]
            assert counts(found) == {expected: 1}, f"{case}: {found}"
            seen.add(expected)
    assert seen == set(FINDING.values())
