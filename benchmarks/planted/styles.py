"""Four more ways to build the application in plain Python, as people write it."""

import ast
import dataclasses
import re
from collections.abc import Callable
from typing import Any

from culpable import Step
from planted import jobs
from planted.jobs import Facts
from planted.kit import Kit

_IN_ORDER = "analytics", "parse", "price", "goods", "postage", "tax", "total", "write", "review"


def _retried(call: Callable[..., Any], *args: Any) -> Any:
    try:
        return call(*args)
    except ConnectionError:
        return call(*args)


def _worded(facts: Facts) -> str:
    return " ".join(f"The {key} is {value!r};" for key, value in facts.items())


def _read(text: str) -> Facts:
    return {key: ast.literal_eval(value) for key, value in re.findall(r"The (\w+) is (.*?);", text)}


def f_strings(kit: Kit) -> Callable[[Facts], Any]:
    """Each agent takes a prompt and gives a sentence, so no value passes on whole."""
    kit.view = lambda step: dataclasses.replace(
        step, input=_read(step.input), output=_read(step.output)
    )

    def speaker(name: str) -> Callable[[str], str]:
        work = kit.agent(name, *jobs.JOBS[name][:2])
        return kit.specs[name](lambda prompt: _worded(work(_read(prompt))))

    ask = {name: speaker(name) for name in _IN_ORDER}

    def quote(request: Facts) -> Any:
        ask["analytics"](f"Count the words. {_worded(request)}")
        order = ask["parse"](f"What is being ordered? {_worded(request)}")
        price = _retried(ask["price"], f"Look up the price. {order}")
        goods = ask["goods"](f"What do the goods cost? {order} {price}")
        postage = ask["postage"](f"Look up the postage. {order}")
        tax = ask["tax"](f"Work out the tax. {order} {goods}")
        total = ask["total"](f"Add these up. {goods} {tax} {postage}")
        reply = ask["write"](f"Write to the customer. {total}")
        ask["review"](f"Is this right? {order} {price} {tax} {postage} {reply}")
        return _read(reply).get("reply")

    return quote


def classes_with_state(kit: Kit) -> Callable[[Facts], Any]:
    """Every agent is a `run` that takes and returns nothing. They share their `notes`."""
    kit.view = lambda step: dataclasses.replace(
        step, input=step.state["notes"], output=(step.changed or {}).get("self", {}).get("notes")
    )

    def clerk(job: str) -> type:
        work = kit.agent(job, *jobs.JOBS[job][:2])

        class Clerk:
            def __init__(self, notes: Facts) -> None:
                self.name, self.notes = job, notes

            @dataclasses.replace(kit.specs[job], name="")
            def run(self) -> None:
                self.notes.update(work(self.notes))

        return Clerk

    clerks = list(map(clerk, _IN_ORDER))

    def quote(request: Facts) -> Any:
        notes = dict(request)
        for each in clerks:
            _retried(each(notes).run)
        return notes.get("reply")

    return quote


def shared_dict(kit: Kit) -> Callable[[Facts], Any]:
    """Every agent is handed the one dict, and writes into it."""
    kit.view = lambda step: dataclasses.replace(step, output=(step.changed or {}).get("state"))

    def in_place(name: str) -> Callable[[Facts], None]:
        work = kit.job(name)
        return kit.specs[name](lambda state: state.update(work(state)))

    steps = list(map(in_place, _IN_ORDER))

    def quote(request: Facts) -> Any:
        state = dict(request)
        for step in steps:
            _retried(step, state)
        return state.get("reply")

    return quote


def review_loop(kit: Kit) -> Callable[[Facts], Any]:
    """The first draft is always poor, and is written again with the critic's advice."""

    def write(facts: Facts) -> Facts:
        return jobs.write(facts) if "advice" in facts else {"reply": "Thank you for 1 order."}

    def critic(draft: Facts) -> Facts:
        return {"approved": "total" in (draft.get("reply") or ""), "advice": "State the sum."}

    def wants_a_total(step: Step) -> bool:
        return bool(step.output["approved"] == ("total" in (step.input.get("reply") or "")))

    workers = {name: kit.job(name) for name in _IN_ORDER[:-2]}
    workers["write"] = kit.agent("write", write, jobs.quotes_the_total)
    workers["critic"] = kit.agent("critic", critic, wants_a_total)
    do = {name: kit.specs[name](work) for name, work in workers.items()}

    def quote(request: Facts) -> Any:
        do["analytics"](request)
        order = do["parse"](request)
        goods = do["goods"](order | _retried(do["price"], order))
        brief = do["total"](goods | do["tax"](order | goods) | do["postage"](order))
        for _ in range(3):
            draft = do["write"](brief)
            review = do["critic"](draft)
            if review["approved"]:
                break
            brief = brief | {"advice": review["advice"]}
        return draft.get("reply")

    return quote


STYLES = {
    "f-strings": f_strings,
    "classes with state": classes_with_state,
    "shared dict": shared_dict,
    "review loop": review_loop,
}
