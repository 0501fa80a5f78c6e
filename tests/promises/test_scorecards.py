"""Scorecards that hold what a baseline learns from, and causes with a rule, open whole too."""

import pytest
from tests.promises.test_formats import lost, stored

from culpable import Monitor, Scorecard, agent


@pytest.mark.parametrize("name", ["scorecard-1-baseline.json", "scorecard-1-rules.json"])
def test_a_saved_scorecard_opens_whole(name):
    assert lost(stored(name), Scorecard.from_dict(stored(name)).to_dict()) == []


@pytest.mark.parametrize(
    ("change", "says"),
    [
        ({"id": "A-999"}, "id is 'A-999', but id came in as 'A-500'"),
        ({"total": 59}, "total is 59, but goods + tax is 58"),
        ({"fee": 5}, "fee is 5; in 15 good runs where tier was 'gold' it was 2"),
    ],
)
def test_a_saved_scorecard_still_teaches_its_relations(change, says):
    total = agent(name="total")(lambda order: {"id": "A-500", "total": 58, "fee": 2} | change)
    look_up = agent(name="look_up", role="tool")(
        lambda order: {"goods": 50, "tax": 8, "tier": "gold", "id": order["id"]}
    )
    monitor = Monitor(baseline=stored("scorecard-1-baseline.json"))
    result = monitor.run(lambda order: total(look_up(order)), {"id": "A-500", "n": 10})
    (warning,) = result.verdict.warnings
    assert warning.reason.startswith(says)
