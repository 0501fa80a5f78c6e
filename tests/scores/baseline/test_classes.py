"""A baseline of methods, and of what steps write in place."""

import pytest

from culpable import Monitor, Signal, agent, score
from culpable._cli import main


class Classifier:
    def __init__(self, kinds):
        self.kinds = kinds

    @agent(ignore=["self"])
    def run(self, number):
        return {"kind": self.kinds[number % 2]}


class Writer:
    @agent
    def run(self, found):
        return f"Your claim is about {found['kind']}."


def desk(*kinds):
    return lambda number: Writer().run(Classifier(kinds).run(number))


def learnt(pipeline, **options):
    recorder = Monitor(**options)
    return Monitor(baseline=score([recorder.run(pipeline, n).verdict for n in range(60)]))


def disliked(monitor, pipeline):
    run = monitor.run(pipeline, 7).run
    return monitor.diagnose(run, signals=[Signal(kind="rating", value=0)])


def test_methods_of_one_name_each_have_their_own_baseline(tmp_path, capsys):
    monitor = learnt(desk("meals", "taxi"), record=tmp_path)
    assert disliked(monitor, desk("meals", "taxi")).cause is None
    cause = disliked(monitor, desk("meals", "Taxi!")).cause
    assert (cause.place, cause.category) == ("Classifier.run", "departure")
    assert main(["suggest", str(tmp_path)]) == 0
    assert '"Classifier.run": agent(' in capsys.readouterr().out


class Claim:
    def __init__(self, number, rate):
        self.notes, self.rate = {"euros": 20 + number, "state": "open"}, rate

    @agent
    def convert(self):
        self.notes.update(dollars=self.notes["euros"] * self.rate(), state="converted")

    @agent
    def tell(self):
        return f"Your claim is {self.notes['state']}."


def on_self(rate):
    def pipeline(number):
        claim = Claim(number, lambda: rate)
        claim.convert()
        return claim.tell()

    return pipeline


def in_an_argument(rate):
    convert = agent(name="convert")(lambda notes: notes.update(dollars=notes["euros"] * rate))
    return lambda number: convert({"euros": 20 + number})


@pytest.mark.parametrize("build", [on_self, in_an_argument])
def test_a_write_in_place_departs_as_an_output_does(build):
    monitor = learnt(build(1.1))
    assert disliked(monitor, build(1.2)).cause is None
    cause = disliked(monitor, build(0.0)).cause
    assert cause.agent == "convert" and "dollars is 0.0" in cause.reason


def test_show_gives_what_a_step_found_and_changed(tmp_path, capsys):
    run = Monitor(record=tmp_path).run(on_self(2), 1).run
    assert main(["show", str(tmp_path), "--run", run.id, "--step", "0"]) == 0
    shown = capsys.readouterr().out
    assert "found on self" in shown and '"dollars": 42' in shown


class Shop:
    name = "north"

    @agent(role="tool")
    def look_up(self, number):
        return {"goods": 20 + number, "postage": 3 + number % 5}


@pytest.mark.parametrize(
    "look_up",
    [
        Shop().look_up,
        agent(name="orders/look up", role="tool")(lambda number: {"goods": number, "postage": 4}),
    ],
    ids=["a method", "an odd name"],
)
def test_an_argument_is_held_to_an_earlier_result_whatever_its_tool_is_called(look_up):
    refund = agent(name="refund", role="tool")(lambda order, amount: "Done.")

    def billing(extra):
        @agent(name="billing")
        def run(number):
            found = look_up(number)
            return refund("mine", found["goods"] + found["postage"] + extra)

        return run

    monitor = learnt(billing(0))
    assert disliked(monitor, billing(0)).cause is None
    cause = disliked(monitor, billing(2)).cause
    assert cause.agent == "billing" and "up.goods + " in cause.reason
