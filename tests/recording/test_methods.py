"""A method's owner: how it is told apart, printed, scored and named."""

import functools
import types

import pytest

from culpable import HandoffViolation, Monitor, Repair, Run, agent, score


def found(step):
    return bool(step.output)


class Planner:
    @agent(checks=[found])
    def run(self, task):
        return ""


class Coder:
    @agent(checks=[found])
    def run(self, task):
        return "code"


class Worker:
    def __init__(self, reply, name=None):
        self.name, self.reply = name, reply

    @agent(checks=[found])
    def run(self, task):
        return self.reply


def both(one, other, monitor=None):
    return (monitor or Monitor()).run(lambda task: f"{one.run(task)} {other.run(task)}", "task")


@pytest.mark.parametrize(
    ("one", "other", "place"),
    [
        (Planner(), Coder(), "Planner.run"),
        (Worker("", "planner"), Worker("code", "coder"), "Worker(planner).run"),
        (Worker(""), Worker("code"), "Worker.run"),
    ],
)
def test_another_owners_method_of_the_same_name_recovers_nothing(one, other, place):
    cause = both(one, other).verdict.cause
    assert (cause.agent, cause.place, cause.step) == ("run", place, 0)


def test_a_second_try_recovers_on_the_same_object_and_on_a_fresh_one_like_it():
    replies = ["", "code", "", "code"]

    class Flaky:
        def __init__(self):
            self.history = []

        @agent(checks=[found])
        def run(self, task):
            self.history.append(task)
            return replies.pop(0)

    assert both(same := Flaky(), same).verdict.status == "passed"
    assert both(Flaky(), Flaky()).verdict.status == "passed"


def test_every_kind_of_method_has_its_owner():
    def logged(function):
        return functools.wraps(function)(lambda *args: function(*args))

    class Base:
        name = "base"
        __slots__ = ()

        @agent
        def plain(self): ...

        @logged
        @agent
        def wrapped(self): ...

        @classmethod
        @agent
        def of_class(cls): ...

        @staticmethod
        @agent
        def static(): ...

        @agent
        def stream(self):
            yield 1

        def __call__(self): ...

    class Child(Base):
        __slots__ = ("name",)

    child = Child()
    child.name = "kid"
    calls = [child.plain, child.wrapped, Base.of_class, Base.static, lambda: Base.plain(child)]
    calls += [lambda: list(child.stream()), agent(child), agent(child.__call__)]
    run = Monitor().run(lambda: [call() for call in calls]).run
    assert [step.label for step in run.steps] == [
        "Child(kid).plain",
        "Child(kid).wrapped",
        "Base(base).of_class",
        "Base.static",
        "Child(kid).plain",
        "Child(kid).stream",
        "Child(kid)",
        "Child(kid).__call__",
    ]


def test_a_name_that_was_given_stands_alone_unless_instances_share_it():
    class Desk:
        @agent(name="triage")
        def run(self): ...

    named = Desk()
    named.name = "night"
    run = Monitor().run(lambda: (Desk().run(), named.run())).run
    assert [step.label for step in run.steps] == ["triage", "Desk(night).triage"]


@pytest.mark.parametrize(
    ("name", "steps"),
    [
        ("Worker(a).run", [0]),
        ("a.run", [0]),
        ("a", [0]),
        ("Worker.run", [0, 1]),
        ("Worker", [0, 1]),
        ("run", [0, 1]),
    ],
)
def test_agents_takes_the_owner_or_the_bare_name(name, steps):
    agents = {name: agent(checks=[lambda step: False])}
    workers = Worker("one", "a"), Worker("two", "b")
    live = both(*workers, Monitor(agents=agents)).verdict
    saved = Monitor().diagnose(Run.from_dict(both(*workers).run.to_dict()), agents)
    for verdict in (live, saved):
        assert [check.step for check in verdict.checks if check.status == "fail"] == steps
        assert {step.agent for step in verdict.run.steps} == {"run"}


def test_a_list_or_a_module_gives_each_class_its_own_spec():
    class Lenient:
        @agent(checks=[lambda step: True])
        def run(self, task):
            return ""

    module = types.ModuleType("app")
    vars(module).update(Planner=Planner, Lenient=Lenient)
    run = Run.from_dict(both(Planner(), Lenient()).run.to_dict() | {"checks": []})
    for agents in ([Planner.run, Lenient().run], module):
        checks = Monitor().diagnose(run, agents).checks
        assert [check.status for check in checks] == ["fail", "pass"]


def test_scores_logs_and_violations_name_the_owner(events):
    verdict = both(Planner(), Coder()).verdict
    rates = {node.agent: node.score.rate for node in score([verdict]).nodes}
    assert rates == {"Planner.run": 0, "Coder.run": 1}
    assert events("verdict")[0].cause_owner == "Planner"

    class Tester:
        @agent(accepts=int)
        def run(self, code): ...

    with pytest.raises(HandoffViolation, match=r"^Coder\.run -> Tester\.run") as raised:
        Monitor(strict=True).run(lambda: Tester().run(Coder().run("task")))
    assert raised.value.producer == "run"


def test_a_repair_may_name_one_owner():
    def pipeline(task):
        return Worker("code", "coder").run(plan := Planner().run(task)) + str(len(plan))

    monitor = Monitor(outcome=lambda run: run.output == "code4", replayable=True)
    run = monitor.run(pipeline, "task").run
    verdict = monitor.diagnose(run, replay=pipeline, repairs=[Repair.output("Planner.run", "plan")])
    assert (verdict.cause.place, verdict.cause.basis) == ("Planner.run", "replayed")


def test_many_owners_with_one_method_name_are_no_loop():
    def loops(names):
        workers = [Worker("Sorry, I cannot do that.", name) for name in names]
        monitor = Monitor(outcome=lambda run: False)
        run = monitor.run(lambda task: [each.run(task) for each in workers], "task").run
        return [run.steps[check.step].label for check in run.checks if check.method == "loop"]

    assert (loops("aaaaaaaa"), loops("abcdefgh")) == (["Worker(a).run"], [])
