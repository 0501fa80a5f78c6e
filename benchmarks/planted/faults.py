"""What can be planted. Each fault spoils the output of one agent, every time that it is called."""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

from planted.jobs import Facts

_ANOTHER_ORDER = {
    "text": "Please quote 11 x stool to Japan, express post.",
    "item": "rug",
    "quantity": 11,
    "unit_price": 75,
    "goods": 825,
    "country": "Japan",
    "speed": "express",
    "tax": 82,
    "postage": 19,
    "total": 926,
    "drafts": 1,
}
WORKERS = ("parse", "price", "goods", "postage", "tax", "total", "write")


Work = Callable[[Facts], Any]


class Fault(NamedTuple):
    spoil: Callable[[Work], Work]
    sites: tuple[str, ...] = WORKERS


def _output(change: Callable[[Any], Any], *sites: str) -> Fault:
    return Fault(lambda work: lambda facts: change(work(facts)), sites or WORKERS)


def _first_field(change: Callable[[str, Any], Facts], *sites: str) -> Fault:
    def changed(output: Facts) -> Facts:
        first, *rest = output.items()
        return change(*first) | dict(rest)

    return _output(changed, *sites)


def _number(change: Callable[[int], int]) -> Fault:
    def changed(key: str, value: Any) -> Facts:
        if isinstance(value, str):
            return {key: re.sub(r"\d+", lambda found: str(change(int(found[0]))), value)}
        return {key: change(value)}

    return _first_field(changed)


def _crash(_output: object) -> None:
    raise RuntimeError("the service is down")


def _goto(instead_of: str, to: str) -> Fault:
    return _output(lambda chosen: to if chosen == instead_of else chosen, "supervisor")


FAULTS = {
    "wrong number": _number(lambda number: 2 * number + 7),
    "off by one": _number(lambda number: number + 1),
    "cents for euros": _number(lambda number: 100 * number),
    "wrong sign": _number(lambda number: -number),
    "stale answer": Fault(lambda work: lambda _: work(_ANOTHER_ORDER)),
    "dropped field": _first_field(lambda key, value: {}),
    "misspelt key": _first_field(lambda key, value: {key + "_": value}),
    "number as text": _first_field(lambda key, value: {key: str(value)}, *WORKERS[:-1]),
    "null": _first_field(lambda key, value: {key: None}),
    "drifted word": _output(lambda order: order | {"speed": order["speed"] + "_post"}, "parse"),
    "exception": _output(_crash),
    "wrong route": _output({"standard": "express", "express": "standard"}.get, "choose_carrier"),
    "goto to nowhere": _goto("tax", "taxes"),
    "endless loop": _goto("tax", "postage"),
    "early finish": _goto("write", "__end__"),
}
