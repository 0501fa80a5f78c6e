import json
import random

from tests.scores.test_scorecard import bare

from culpable import Scorecard, score
from culpable._cli import main
from culpable._io.store.folder import Store


def run(number, failed, pages=("A page.",), **more):
    dice = random.Random(number)
    noise = {f"field_{name}": dice.choice("abcd") for name in "abcdefghij"}
    draft = {"size": len(pages), "amount": dice.randint(20, 200)} | noise | more
    steps = {"agent": "retrieve", "output": list(pages)}, {"agent": "draft", "output": draft}
    return bare(number, *steps, status="unexplained" if failed else "unchecked")


def traffic():
    failed = [run(n, True, pages=()) for n in range(8)]
    failed += [run(n, True, amount=9000 + n) for n in range(8, 20)]
    return [*failed, *(run(n, n < 48) for n in range(20, 300))]


def test_unexplained_runs_are_split_by_what_they_share_and_echoes_are_left_out():
    card = score(traffic())
    (cause,) = card.causes
    assert list(map(str, cause.associations)) == [
        "draft returned 8,192 or more for amount in 12 of 48 failed runs and 0 of 252 good ones",
        "retrieve returned [] in 8 of 48 failed runs and 0 of 252 good ones",
    ]
    assert cause.associations[1].runs[0] == traffic()[7].run.id
    assert "does not prove a cause" in str(card)
    assert str(cause.associations[1]) in str(card)
    assert Scorecard.from_dict(json.loads(json.dumps(card.to_dict()))).causes == card.causes


def test_failures_at_random_share_nothing():
    for seed in range(10):
        dice = random.Random(seed)
        card = score(run(1000 * seed + n, dice.random() < 0.2) for n in range(120))
        assert card.causes[0].associations == ()


def test_a_step_that_was_left_out_and_a_version_are_associations():
    def made(number, *steps, failed=True):
        return bare(number, *steps, status="unexplained" if failed else "unchecked")

    plan, review = {"agent": "plan", "version": "1"}, {"agent": "review"}
    verdicts = [made(n, plan) for n in range(10)]
    verdicts += [made(n, plan | {"version": "2"}, review) for n in range(10, 22)]
    verdicts += [made(n, plan, review, failed=False) for n in range(22, 100)]
    messages = [each.message for each in score(verdicts).causes[0].associations]
    assert messages == ["plan ran as 2", "review did not run"]


def test_the_report_holds_them(tmp_path, capsys):
    store = Store(tmp_path)
    for verdict in traffic():
        store.write(verdict, False)
    assert main(["report", str(tmp_path), "-o", "-"]) == 0
    assert "Associated: retrieve returned []" in capsys.readouterr().out
