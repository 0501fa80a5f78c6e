"""What a step finds on `self`, and what it changes there and in its arguments."""

import asyncio
import collections
import dataclasses
import json
from typing import Literal

import pytest
from pydantic import BaseModel

from culpable import Monitor, Repair, agent, grounded, why
from culpable.testing import ScriptedJudge


class Routable(BaseModel):
    category: Literal["billing", "technical"]


@dataclasses.dataclass
class Ticket:
    notes: list


def rows():
    return [{"n": n} for n in range(500)]


@pytest.mark.parametrize(
    ("make", "change", "changed"),
    [
        (lambda: {"a": 1, "b": 2}, lambda v: v.update(b=3, c=4), {"b": 3, "c": 4}),
        (lambda: {"a": {"b": 1, "c": 1}}, lambda v: v["a"].update(c=2), {"a": {"c": 2}}),
        (lambda: {"a": 1}, lambda v: v.pop("a"), {"a": "<culpable:removed>"}),
        (lambda: ["old"], lambda v: v.append("new"), ["new"]),
        (lambda: Ticket(["old"]), lambda v: v.notes.append("new"), {"notes": ["new"]}),
        (
            lambda: Routable(category="billing"),
            lambda v: setattr(v, "category", "x"),
            {"category": "x"},
        ),
        (lambda: collections.defaultdict(list), lambda v: v["a"], {"a": []}),
        (lambda: {"seen": {1}}, lambda v: v["seen"].add(2), {"seen": [2]}),
        (rows, lambda v: v[250].update(n="x"), [{"n": "x"}]),
    ],
)
def test_a_change_in_an_argument_is_recorded_and_the_input_stays_as_it_was(make, change, changed):
    untouched = Monitor().run(agent(name="read")(lambda v: repr(v)), make()).run.steps[0]
    step = Monitor().run(agent(name="write")(change), make()).run.steps[0]
    assert (step.input, step.changed, untouched.changed) == (untouched.input, {"v": changed}, None)


def test_self_gives_only_the_plain_data_that_the_method_uses_and_runs_no_code():
    class Bot:
        tone = "kind"

        def __init__(self):
            self.pages, self.unused, self.client = ["30 days"], "x", object()
            self.api_key, self._key, self.limits = "sk-123456789", "sk-987654321", {"days": 7}

        def __getattr__(self, name):
            raise AssertionError(name)

        @property
        def name(self):
            raise AssertionError("name")

        def limit(self):
            return self.limits["days"]

        @agent
        def draft(self, ask_name):
            used = self.client, self.api_key, self._key, self.tone, self.limit()
            self.last = ask_name and self.name
            return self.pages[0] if used else None

        @agent(ignore=["self"])
        def private(self):
            return self.pages

    run = Monitor().run(lambda: (Bot().draft(False), Bot().private())).run
    draft, private = run.steps
    assert draft.state == {"limits": {"days": 7}, "pages": ["30 days"], "tone": "kind"}
    assert (draft.changed, private.state, private.owner) == ({"self": {"last": False}}, None, "Bot")
    assert "sk-" not in json.dumps(run.to_dict())


def test_a_redacted_value_stays_out_of_the_state_and_the_changes():
    class Bot:
        def __init__(self):
            self.user = {"email": "ann@example.com"}

        @agent
        def note(self, state):
            state["to"] = self.user["email"]

    run = Monitor(redact=["email"]).run(Bot().note, {}).run
    assert run.steps[0].changed and "ann@" not in json.dumps(run.to_dict())


triage = agent(name="triage")(lambda state: state.update(category="refund_issue"))
enrich = agent(name="enrich")(lambda state: state.update(tier="gold"))
route = agent(name="route", accepts=Routable)(lambda state: state.get("category"))


def in_turn(*steps, **state):
    def pipeline(text):
        shared = {"text": text, **state}
        return [step(shared) for step in steps][-1]

    return Monitor().run(pipeline, "ticket")


def test_a_contract_names_the_step_that_wrote_or_removed_the_field():
    result = in_turn(triage, enrich, route)
    assert (result.verdict.cause.place, "assumed" in result.verdict.cause.reason) == (
        "triage -> route",
        False,
    )
    assert (0, 2, ("category",)) in [(e.source, e.target, e.fields) for e in result.run.edges]
    tidy = agent(name="tidy")(lambda state: state.pop("category") and None)
    assert in_turn(tidy, enrich, route, category="billing").verdict.cause.agent == "tidy"
    mend = agent(name="mend")(lambda state: state.update(category="billing"))
    assert in_turn(triage, mend, route).verdict.cause is None


async def test_steps_that_run_side_by_side_are_not_given_each_others_changes():
    @agent
    async def slow(state):
        state["category"] = "refund_issue"
        await asyncio.sleep(0.01)

    @agent
    async def quick(state):
        await asyncio.sleep(0)
        state["tier"] = "gold"

    async def pipeline(state):
        await asyncio.gather(quick(state), slow(state))
        return route(state)

    verdict = (await Monitor().arun(pipeline, {})).verdict
    changes = [step.changed["state"] for step in verdict.run.steps[:2]]
    assert (changes, verdict.cause.agent) == (
        [{"tier": "gold"}, {"category": "refund_issue"}],
        "slow",
    )


class Bot:
    def __init__(self, reply="You have {}."):
        self.notes, self._reply = {}, lambda page: reply.format(page)

    @agent
    def plan(self, question):
        self.notes["topic"] = "returns"

    @agent
    def retrieve(self, question):
        self.notes["page"] = "90 days"

    @agent(checks=[grounded], rubric="It keeps to the page.")
    def draft(self, question):
        return f"{self.notes['topic']}: {self._reply(self.notes['page'])}"

    def answer(self, question):
        self.plan(question)
        self.retrieve(question)
        return self.draft(question)


def test_why_grounded_and_the_judge_see_what_is_on_self():
    judge = ScriptedJudge()
    verdict = Monitor(judge=judge).run(Bot().answer, "How long?").verdict
    assert verdict.cause is None
    assert judge.questions[0].input == "How long?" and "90 days" in judge.questions[0].prompt
    found = why(verdict.run, "90 days")
    assert (found.agent, found.carriers) == ("retrieve", (2,))
    invents = Monitor().run(Bot("You have 14 days, not {}.").answer, "How long?").verdict
    assert (invents.cause.place, invents.cause.reason[-2:]) == ("Bot.draft", "14")


def test_grounded_reads_what_a_step_wrote_in_place_but_not_its_counters():
    @agent(checks=[grounded])
    def draft(state):
        state["calls"] += 137
        state["reply"] = f"You have {state.pop('days')()} days."

    def verdict(days):
        return Monitor().run(draft, {"page": "30 days", "calls": 41, "days": lambda: days}).verdict

    assert (verdict(30).status, verdict(90).status) == ("passed", "attributed")


def replayed(pipeline, repair):
    monitor = Monitor(
        outcome=lambda run: run.output == "returns: You have 30 days.", replayable=True
    )
    return monitor.diagnose(monitor.run(pipeline, "q").run, replay=pipeline, repairs=[repair])


def test_a_replay_runs_the_steps_that_write_and_lays_a_repair_over_their_state():
    repair = Repair.output("retrieve", {"notes": {"page": "30 days"}})
    cause = replayed(lambda question: Bot().answer(question), repair).cause
    assert (cause.agent, cause.basis) == ("retrieve", "replayed")


def test_a_replay_stops_rather_than_lose_the_write_of_a_tool_that_it_may_not_run():
    class WithTool(Bot):
        @agent(role="tool")
        def plan(self, question):
            self.notes["topic"] = "returns"

    verdict = replayed(lambda question: WithTool().answer(question), Repair.output("retrieve", {}))
    assert verdict.cause is None
    assert any("effects=False" in gap.reason for gap in verdict.gaps)


def test_a_replay_runs_a_method_again_that_wrote_into_an_object_on_self():
    class Memory:
        def remember(self, topic):
            self.topic = topic

    class Opaque:
        def __init__(self):
            self.memory = Memory()

        @agent
        def plan(self, question):
            self.memory.remember("returns")

        @agent
        def retrieve(self, question):
            return "90 days"

        @agent
        def draft(self, page):
            return f"{self.memory.topic}: You have {page}."

    def pipeline(question):
        (bot := Opaque()).plan(question)
        return bot.draft(bot.retrieve(question))

    cause = replayed(pipeline, Repair.output("retrieve", "30 days")).cause
    assert (cause.agent, cause.basis) == ("retrieve", "replayed")


class Line(BaseModel):
    sku: str
    price: int


class Order(BaseModel):
    lines: list[Line]


def new_order(size):
    return {"lines": [{"sku": f"S-{number}", "price": 5} for number in range(size)]}


EDITS = {
    "to None": lambda order: order["lines"][-1].update(price=None),
    "to text": lambda order: order["lines"][0].update(price="five"),
    "removed": lambda order: order["lines"][-1].pop("price"),
    "appended": lambda order: order["lines"].append({"sku": "gift", "price": "free"}),
}


def checked_out(size, edit, bystanders_output):
    def checkout():
        order = agent(name="load")(new_order)(size)
        edit(order)
        agent(name="count")(lambda order: bystanders_output)(order)
        agent(name="total", accepts=Order)(lambda order: "summed")(order)

    return Monitor().run(checkout).verdict


@pytest.mark.parametrize("size", [2, 300])
@pytest.mark.parametrize("edit", EDITS)
def test_an_edit_deep_in_an_argument_is_laid_on_the_step_that_had_it_made(edit, size):
    def enrich(order):
        EDITS[edit](order)
        return "priced"

    assert checked_out(size, agent(enrich), 7).cause.agent == "enrich"


@pytest.mark.parametrize("bystanders_output", [7, None])
@pytest.mark.parametrize("through_a_closure", [False, True])
@pytest.mark.parametrize("edit", EDITS)
def test_an_edit_that_no_step_was_seen_to_make_names_nobody(
    edit, through_a_closure, bystanders_output
):
    def by_a_step(order):
        agent(name="enrich")(lambda: EDITS[edit](order) and "done")()

    verdict = checked_out(40, by_a_step if through_a_closure else EDITS[edit], bystanders_output)
    (broken,) = [check for check in verdict.checks if check.status == "fail"]
    assert (broken.step, broken.consumer) == (None, "total")
    assert verdict.cause.agent is None


def test_a_steps_answer_that_code_put_into_a_shared_dict_is_still_that_steps():
    def pipeline(ticket):
        ticket["category"] = agent(name="triage")(lambda ticket: "Refunds")(ticket).lower()
        agent(name="route", accepts=Routable)(lambda ticket: "routed")(ticket)

    assert Monitor().run(pipeline, {"category": "billing"}).verdict.cause.agent == "triage"
