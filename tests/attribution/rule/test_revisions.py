"""Second tries on another input, and the loops that only look like them."""

import asyncio
import json

import pytest

from culpable import Monitor, agent, grounded

TASK = "Write a function that adds two numbers"
BAD, WORSE, GOOD = (
    "def add(a, b): TODO later",
    "def add(): TODO again",
    "def add(a, b): return a + b",
)


def finished(step):
    return "TODO" not in str(step.changed or step.output)


def scripted(*replies, name="coder", checks=(finished,)):
    replies = iter(replies)
    return agent(name=name, checks=checks)(lambda task, feedback=None, last=None: next(replies))


@agent
def reviewer(code):
    return {"approved": "TODO" not in code, "notes": f"finish it ({len(code)} characters)"}


def loop(ask, result=lambda drafts: drafts[-1], drafts=(BAD, WORSE, GOOD)):
    coder = scripted(*drafts)

    def pipeline(task):
        made = [coder(task)]
        while not (review := reviewer(made[-1]))["approved"]:
            made.append(ask(coder, task, review["notes"], made))
        return result(made)

    return Monitor().run(pipeline, TASK).verdict


ASKS = {
    "an argument": lambda coder, task, notes, made: coder(task, notes),
    "the prompt": lambda coder, task, notes, made: coder(f"{task}\nThe reviewer said: {notes}"),
    "with the draft": lambda coder, task, notes, made: coder(task, notes, made[-1]),
    "only the draft": lambda coder, task, notes, made: coder(f"Improve {made[-1]}. {notes}"),
}


@pytest.mark.parametrize("ask", ASKS.values(), ids=ASKS)
def test_drafts_that_review_rejected_and_a_later_one_replaced_are_recovered(ask):
    verdict = loop(ask)
    assert (verdict.status, [each.step for each in verdict.bystanders]) == ("passed", [0, 2])


@pytest.mark.parametrize(
    "result",
    [lambda drafts: drafts[0], "\n".join, lambda drafts: scripted("Done", name="send")(drafts[0])],
    ids=["kept", "joined", "sent on"],
)
def test_a_rejected_draft_that_still_reached_the_result_is_not(result):
    assert loop(ASKS["an argument"], result, (BAD, GOOD)).cause.step == 0


def test_an_invention_that_the_revision_inherits_is_not_recovered():
    def verdict(second):
        write = scripted("TODO: you have 90 days", second, checks=[grounded])

        def pipeline(page):
            draft = write(page)
            return write(page, reviewer(draft)["notes"], draft)

        return Monitor().run(pipeline, "Returns within 30 days").verdict

    assert verdict("Dear Ann, it is 90 days").cause.step == 0
    assert verdict("Dear Ann, it is 30 days").cause is None


@pytest.mark.parametrize(("checks", "recovered"), [([finished], True), ([], False)])
def test_another_agent_replaces_a_rejected_draft_if_it_meets_the_same_standard(checks, recovered):
    coder, other = scripted(BAD), scripted(GOOD, name="editor", checks=checks)

    def pipeline(task):
        return other(draft := coder(task), reviewer(draft)["notes"])

    assert (Monitor().run(pipeline, TASK).verdict.cause is None) == recovered


def test_a_revision_through_shared_state_is_recovered():
    class Team:
        def __init__(self):
            self.state = {"task": TASK}

        @agent(checks=[finished])
        def code(self, state):
            state["code"] = GOOD if state.get("notes") else BAD

        @agent
        def review(self, state):
            state.update(ok="TODO" not in state["code"], notes="finish it")

        def run(self):
            while not self.state.get("ok"):
                self.code(self.state)
                self.review(self.state)
            return self.state["code"]

    assert Monitor().run(Team().run).verdict.status == "passed"


@pytest.mark.parametrize(
    "pipeline",
    [
        lambda coder: (
            [reviewer(coder(item)) for item in ("add two numbers", "sort a list")] and "ok"
        ),
        lambda coder: coder("sort a list", reviewer(coder("add two numbers"))["notes"]),
        lambda coder: coder(TASK, None, coder(TASK)),
        lambda coder: coder(coder(TASK)),
        lambda coder: coder([TASK, coder([TASK]), "Now one that multiplies"]),
    ],
    ids=["next item", "next item with notes", "builds on it", "chain", "next turn"],
)
def test_other_work_by_the_same_agent_recovers_nothing(pipeline):
    coder = scripted(BAD, GOOD)
    assert Monitor().run(lambda: pipeline(coder)).verdict.cause.step == 0


@pytest.mark.parametrize("parse", [json.loads, agent(name="parse")(lambda text: json.loads(text))])
def test_a_request_asked_again_with_the_error_added_is_recovered(parse):
    model = scripted("Sure! {total", '{"total": 5}', checks=[lambda step: step.output[0] == "{"])

    def pipeline(prompt):
        try:
            return parse(model(prompt))
        except ValueError as error:
            return parse(model(f"{prompt}\nThat was invalid: {error}"))

    verdict = Monitor().run(pipeline, "Give the total as JSON").verdict
    assert (verdict.cause, {each.excuse for each in verdict.bystanders}) == (None, {"recovered"})


def flaky():
    calls = []

    def policy(topic):
        calls.append(topic)
        if len(calls) == 1:
            raise LookupError("try again")
        return "30 days"

    return policy


@pytest.mark.parametrize("second", ["returns", "refunds"])
async def test_a_tool_retried_from_another_task_is_recovered_and_one_beside_it_is_not(second):
    async def verdict(in_turn):
        work = flaky()

        @agent(role="tool")
        async def policy(topic):
            return work(topic)

        async def pipeline(topics):
            if in_turn:
                return [await asyncio.gather(policy(t), return_exceptions=True) for t in topics][1]
            return (await asyncio.gather(*map(policy, topics), return_exceptions=True))[1]

        return (await Monitor().arun(pipeline, ["returns", second])).verdict

    assert (await verdict(in_turn=True)).cause is None
    assert (await verdict(in_turn=False)).cause.step == 0


async def test_a_tool_retried_from_another_thread_is_recovered():
    policy = agent(role="tool")(flaky())

    async def pipeline(topic):
        try:
            return await asyncio.to_thread(policy, topic)
        except LookupError:
            return await asyncio.to_thread(policy, topic)

    assert (await Monitor().arun(pipeline, "returns")).verdict.cause is None


def test_a_word_of_the_first_try_that_another_step_came_to_by_itself_does_not_keep_it_standing():
    label = scripted("billing", "technical", checks=[lambda step: step.output == "technical"])
    reply = scripted("This is not about billing.", name="reply")
    assert Monitor().run(lambda t: label(t) and reply(label(t)), TASK).verdict.status == "passed"
