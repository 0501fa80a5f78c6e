"""The one table that suspicion is computed from."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from culpable._model.errors import InputError
from culpable._model.text import unknown_name

V = TypeVar("V")

_PRIORS = {
    "synthesizer": 0.05,
    "router": 0.05,
    "guardrail": 0.05,
    "specialist": 0.04,
    "generic": 0.04,
    "tool": 0.03,
    "agent": 0.03,
    "other": 0.02,
}
_SIGNALS = {
    "failed_task": {"synthesizer": 0.08, "router": 0.03},
    "low_satisfaction": {"synthesizer": 0.05},
    "escalation": {"synthesizer": 0.03, "router": 0.02},
}
_EDGES = {
    "produces": 1.0,
    "uses": 0.9,
    "provided_to": 0.45,
    "parent_to_child": 0.25,
    "run_input": 0.2,
    "evaluated_by": 0.0,
}


@dataclass(frozen=True, kw_only=True)
class Weights:
    """The weights by which `verdict.suspects` ranks the steps of a bad run.

    Each field is an argument. A mapping changes only the entries that it names, and
    `print(Weights())` shows every default.

    A step starts with its role's prior, and gains what the signals and the hints add. Then, going
    back from the final answer, the source of each edge gains the product of the target's score, the
    edge's weight, the source's multiplier, the decay and the damping.

    Example:
        monitor = Monitor(weights=Weights(priors={"router": 0.2}, hints={"commitment": 0}))
    """

    priors: Mapping[str, float] = field(default_factory=dict)
    """By role. `other` is for model calls and the final answer."""
    signals: Mapping[str, Mapping[str, float]] = field(default_factory=dict)
    """What a signal adds, by role: `failed_task`, `low_satisfaction` or any signal's kind.

    `failed_task` applies if the run raised, failed its outcome check, or has the signal `failed`,
    `unfinished` or `empty`. `low_satisfaction` applies after a rating under 0.5, or after two of
    `retry`, `rephrase` and `confusion`.
    """
    hints: Mapping[str, float] = field(default_factory=dict)
    """What a hint adds to the step that it is about, by kind."""
    edges: Mapping[str, float] = field(default_factory=dict)
    """How much of a step's score goes back along each kind of edge.

    `produces` leads to the final answer from the steps that wrote it. `uses` leads to a step that
    was seen to receive an output, and `provided_to` to one that was routed to or only came next.
    `parent_to_child` leads to a call inside a step, `run_input` from the input to the first steps,
    and `evaluated_by` from the final answer to a step that only read it.
    """
    multipliers: Mapping[str, float] = field(default_factory=dict)
    """By the role of the step that gains."""
    decay: Sequence[float] = (1.0, 1.0, 0.82, 0.68, 0.55)
    """By distance from the final answer. Past its end it falls on at the rate of its last two."""
    damping: float = 0.35
    """The factor on all that travels along an edge."""

    def __post_init__(self) -> None:
        # Not at import, since the detectors take milliseconds to compile their patterns.
        from culpable._evidence.detectors import DETECTORS

        hints = {name: each.weight for name, each in DETECTORS.items()}
        signals = dict(_SIGNALS)
        for kind, by_role in _mapping("signals", self.signals).items():
            base = dict.fromkeys(_PRIORS, 0.0) | _SIGNALS.get(kind, {})
            signals[kind] = _filled(f"signals[{kind!r}]", base, by_role)
        if not isinstance(self.decay, Sequence) or not self.decay:
            raise InputError(f"Weights.decay must be a list of numbers, not {self.decay!r}")
        vars(self).update(  # The class is frozen, and these are its own fields, filled in.
            priors=_filled("priors", _PRIORS, self.priors),
            signals={kind: dict(by_role) for kind, by_role in signals.items()},
            hints=_filled("hints", hints, self.hints),
            edges=_filled("edges", _EDGES, self.edges),
            multipliers=_filled("multipliers", dict.fromkeys(_PRIORS, 1.0), self.multipliers),
            decay=tuple(_number("decay", each) for each in self.decay),
            damping=_number("damping", self.damping),
        )


def _mapping(name: str, given: Mapping[str, V]) -> Mapping[str, V]:
    if not isinstance(given, Mapping):
        raise InputError(f"Weights.{name} must be a mapping, not {type(given).__name__}")
    return given


def _filled(name: str, defaults: dict[str, float], given: Mapping[str, float]) -> dict[str, float]:
    for key in _mapping(name, given):
        if key not in defaults:
            raise InputError(unknown_name("entry", str(key), defaults, f"in Weights.{name}"))
    return defaults | {key: _number(f"{name}[{key!r}]", value) for key, value in given.items()}


def _number(name: str, value: object) -> float:
    if isinstance(value, int | float) and math.isfinite(value) and value >= 0:
        return float(value)
    raise InputError(f"Weights.{name} must be a number of 0 or more, not {value!r}")
