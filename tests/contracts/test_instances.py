"""Strict mode on instances of pydantic models: no valid one fails, and no spoilt one passes."""

import datetime
import decimal
import enum
import pickle
import random
import uuid
from pathlib import Path
from typing import Annotated, Any, Generic, Literal, NamedTuple, TypeVar

import pydantic
import pytest
from pydantic import (
    AfterValidator,
    Base64Str,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    Json,
    PlainValidator,
    StringConstraints,
    WrapValidator,
    create_model,
    field_validator,
    model_validator,
)

from culpable import HandoffViolation, Monitor, Run, Step, agent
from culpable._contracts import Contract
from culpable._contracts.apply import check_accepts, check_returns


class Colour(enum.Enum):
    RED = "red"


class Part(BaseModel):
    model_config = ConfigDict(extra="forbid")
    size: int
    note: str = None


class WiderPart(Part):
    size: str
    weight: float = 1.0


class Tool(BaseModel):
    handle: str


@pydantic.dataclasses.dataclass
class Span:
    seconds: Annotated[int, BeforeValidator(lambda minutes: minutes * 60), Field(le=100)]


def positive(value):
    if value <= 0:
        raise ValueError("it must be positive")
    return value


UNSET = object()


class Kind(NamedTuple):
    annotation: Any
    given: Any
    spoilt: tuple = ()
    """Values that do not fit the field."""
    default: Any = ...
    has_validator: bool = False
    """A validator comes after the type, so a value that does not fit is only a gap."""
    fits: bool = True
    """Whether what the model makes of `given` fits the field."""


def validated(annotation, given, *spoilt, fits=True):
    return Kind(annotation, given, spoilt, has_validator=True, fits=fits)


KINDS = [
    Kind(int, "7", ("7", 1.5, None)),
    Kind(Annotated[int, Field(ge=0, le=9)], 3, (-1, 10)),
    Kind(Literal["a", "b"], "a", ("c",)),
    Kind(Colour, "red", ("blue",)),
    Kind(Literal[Colour.RED], Colour.RED, ("blue",)),
    Kind(datetime.datetime, "2026-01-02T03:04:05Z", ("soon",)),
    Kind(datetime.timedelta, 90, ("long",)),
    Kind(decimal.Decimal, "19.99", ("much",)),
    Kind(uuid.UUID, uuid.UUID(int=5), ("five",)),
    Kind(Path, "a/b", (5,)),
    Kind(pydantic.HttpUrl, "https://example.com", ("nowhere",)),
    Kind(pydantic.SecretStr, "hunter2", (5,)),
    Kind(complex, 1j),
    Kind(float, float("inf"), ("x",)),
    Kind(tuple[int, str], [1, "a"], ((1,), ("a", 1))),
    Kind(set[int], [2, 1], ({"a"},)),
    Kind(dict[tuple[int, int], str], {(1, 2): "a"}, ({(1, 2): 3},)),
    Kind(dict[int, Part], {1: {"size": 1}}, ({1: {"size": "x"}},)),
    Kind(Json[list[int]], "[1, 2]", (["a"], 5)),
    Kind(Json, '{"a": 1}'),
    validated(Base64Str, "aGVsbG8gd29ybGQ=", 5),
    Kind(pydantic.Base64Bytes, b"aGk="),
    Kind(Annotated[float, BeforeValidator(lambda v: v * 100), Field(le=100)], 0.5, (101.0, "x")),
    Kind(Annotated[list[str], BeforeValidator(lambda v: v.split(","))], "a,b", ("a,b", [1])),
    Kind(Annotated[str, StringConstraints(pattern="^[A-Z]+$", to_lower=True)], "AB", (5,)),
    validated(Annotated[int, Field(le=1), AfterValidator(lambda v: v * 100)], 1, "x", fits=False),
    validated(Annotated[str, Field(min_length=2), AfterValidator(str.strip)], " ab", 5, "a"),
    validated(Annotated[str, AfterValidator(lambda v: v.split())], "a b", fits=False),
    validated(Annotated[str, AfterValidator(lambda v: v or None)], "", fits=False),
    validated(Annotated[int, AfterValidator(positive)], 3, "3"),
    validated(Annotated[int, AfterValidator(positive), AfterValidator(lambda v: -v)], 3, "3"),
    validated(Annotated[int, WrapValidator(lambda v, handler: str(handler(v)))], 3, fits=False),
    validated(Annotated[int, WrapValidator(lambda v, handler: handler(v) + 1)], 3, "3"),
    validated(Annotated[int, PlainValidator(lambda v: [v])], 3, fits=False),
    validated(Annotated[int, PlainValidator(len)], "abc", "3"),
    validated(Annotated[list[str], AfterValidator(lambda v: [x.lower() for x in v])], ["A"], 5),
    validated(
        Annotated[datetime.datetime, AfterValidator(lambda v: v.replace(tzinfo=datetime.UTC))],
        "2026-01-02T03:04:05",
        "soon",
    ),
    Kind(str, UNSET, (None, 5), default=None),
    Kind(int, UNSET, ("other",), default="unknown"),
    Kind(list[int], UNSET, (["a"],), default=Field(default_factory=list, min_length=1)),
    Kind(int, UNSET, ("x",), default=Field(default_factory=lambda: 0.5)),
    Kind(Part, {"size": 1}, (5, Part.model_construct(size="x"), Tool(handle="oak"))),
    Kind(Part, WiderPart(size="large"), (WiderPart.model_construct(size=5),)),
    Kind(list[Tool | Part], [{"size": 1}, {"handle": "oak"}], ([5],)),
    Kind(Span, {"seconds": 1}, ({"seconds": "x"},)),
]


def model_of(dice):
    """A model with a few fields of random kinds, the kind of each field, and a valid instance."""
    kinds = {f"field_{n}": kind for n, kind in enumerate(dice.sample(KINDS, dice.randint(1, 4)))}
    config = ConfigDict(extra=dice.choice(["ignore", "forbid", "allow"]))
    if aliased := dice.random() < 0.3:
        config["alias_generator"] = str.upper
    fields = {name: (kind.annotation, kind.default) for name, kind in kinds.items()}
    model = made = create_model("Made", __config__=config, **fields)
    if dice.random() < 0.3:
        made = create_model("Child", __base__=model, added=(int, 1))
    given = {n.upper() if aliased else n: k.given for n, k in kinds.items() if k.given is not UNSET}
    return model, kinds, made(**given)


def placed(model, instance, dice):
    """A contract that holds the model, and a value for it that holds the instance."""
    holder = create_model("Holder", inner=(model, ...), count=(int, 0))
    return dice.choice(
        [
            (model, instance),
            (model | None, instance),
            (list[model], [instance]),
            (dict[str, model], {"one": instance}),
            (holder, holder(inner=instance)),
            (holder, {"inner": instance}),
        ]
    )


def strictly(contract, value):
    return Monitor(strict=True).run(agent(name="make", returns=contract)(lambda: value))


def refusal(contract, value):
    try:
        strictly(contract, value)
    except HandoffViolation as violation:
        return str(violation)
    return ""


def is_a_gap(verdict):
    reasons = [gap.reason for gap in verdict.gaps]
    return verdict.status == "unchecked" and "output of a validator" in "".join(reasons)


def saved(contract, value):
    run = Monitor().run(agent(name="make")(lambda: value)).run
    return Monitor().diagnose(Run.from_dict(run.to_dict()), {"make": agent(returns=contract)})


@pytest.mark.parametrize("seed", range(8))
def test_strict_mode_takes_every_valid_instance_and_passes_none_that_is_spoilt(seed):
    dice, caught = random.Random(seed), 0
    for _ in range(25):
        model, kinds, instance = model_of(dice)
        contract, value = placed(model, instance, dice)
        verdict = strictly(contract, value).verdict
        if all(kind.fits for kind in kinds.values()):
            assert verdict.status == "passed", (kinds, contract)
        else:
            assert is_a_gap(verdict), (kinds, contract)
        assert saved(contract, value).cause is None, (kinds, contract)
        for name, kind in kinds.items():
            sound = getattr(instance, name)
            was_set = name in instance.model_fields_set
            for spoilt in kind.spoilt:
                setattr(instance, name, spoilt)
                if kind.has_validator:
                    assert is_a_gap(strictly(contract, value).verdict), (kind, spoilt, contract)
                else:
                    assert name in refusal(contract, value), (kind, spoilt, contract)
                caught += 1
            setattr(instance, name, sound)
            if not was_set:
                instance.model_fields_set.discard(name)
    assert caught > 25


def test_no_validator_is_run_again():
    calls = []

    class Counted(BaseModel):
        n: int = Field(ge=0)

        @field_validator("n", mode="before")
        @classmethod
        def before(cls, value):
            calls.append("before")
            return value

        @field_validator("n")
        @classmethod
        def after(cls, value):
            calls.append("after")
            return value

        @model_validator(mode="after")
        def whole(self):
            calls.append("whole")
            return self

        def model_post_init(self, _context):
            calls.append("post")

    one = Counted(n=1)
    calls.clear()
    both = agent(name="both", returns=list[Counted])(lambda counted, note: [counted])
    stream = agent(name="stream", returns=list[Counted])(lambda: (yield one))
    assert strictly(Counted, one).verdict.status == "passed"
    assert (
        Monitor(strict=True).run(lambda: both(one, "") + list(stream())).verdict.status == "passed"
    )
    one.n = -1
    assert is_a_gap(strictly(Counted, one).verdict)
    assert calls == []


class Period(BaseModel):
    start: int
    end: int

    @model_validator(mode="after")
    def is_in_order(self):
        if self.end < self.start:
            raise ValueError("it ends before it starts")
        return self


def test_a_rule_across_fields_is_checked_on_plain_data():
    assert strictly(Period, Period(start=1, end=2)).verdict.status == "passed"
    assert "ends before it starts" in refusal(Period, {"start": 1, "end": 0})


def test_a_field_that_the_model_may_have_rewritten_as_it_was_built_is_a_gap():
    class Share(BaseModel):
        share: float = Field(le=1)

        @model_validator(mode="after")
        def in_percent(self):
            self.share *= 100
            return self

    share = Share(share=0.5)
    assert is_a_gap(strictly(Share, share).verdict)
    del share.share
    assert "share is missing" in refusal(Share, share)


class Score(BaseModel):
    percent: Annotated[float, BeforeValidator(lambda v: v * 100), Field(le=100)]
    label: str


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_an_old_style_validator_and_a_bare_generic_are_not_validated_again():
    T = TypeVar("T")

    class Box(BaseModel, Generic[T]):
        item: T
        share: float = Field(le=1)
        in_percent = pydantic.validator("share")(lambda value: value * 100)

    for contract in (Box, Box[int]):
        assert strictly(contract, Box(item=1, share=0.005)).verdict.status == "passed"
        assert is_a_gap(strictly(contract, Box(item=1, share=0.5)).verdict)
    assert "item is 'one'" in refusal(Box[int], Box(item="one", share=0.5))


def test_plain_data_still_goes_through_the_validators():
    assert strictly(Score, {"percent": 0.5, "label": "a"}).verdict.status == "passed"
    with pytest.raises(HandoffViolation, match="percent is 50"):
        strictly(Score, {"percent": 50, "label": "a"})


def test_data_around_an_instance_is_still_held_to_the_contract():
    holder = create_model("Holder", part=(Period, ...), count=(int, ...))
    for value, said in [({"count": "1"}, "count is '1'"), ({}, "count is missing")]:
        with pytest.raises(HandoffViolation, match=said):
            strictly(holder, {"part": Period(start=1, end=2)} | value)


def test_an_instance_of_another_class_is_held_as_data():
    lookalike = create_model("Lookalike", size=(int, ...))
    assert strictly(Part, lookalike(size=1)).verdict.status == "passed"
    with pytest.raises(HandoffViolation, match="size is missing"):
        strictly(tuple[Tool, Part], (Tool(handle="a"), Tool(handle="b")))


def test_on_a_saved_run_what_a_validator_may_have_made_is_a_gap_and_the_rest_is_checked():
    score = Score(percent=0.5, label="a")
    assert "output of a validator" in saved(Score, score).gaps[0].reason
    score.label = 5
    assert [problem.path for problem in saved(Score, score).cause.problems] == ["label"]


@pytest.mark.parametrize(
    ("schema", "value", "status"),
    [
        ({"multipleOf": 0.01}, 19.99, "passed"),
        ({"multipleOf": 0.01}, 19.995, "attributed"),
        ({"multipleOf": 0.1}, 1e308, "passed"),
        ({"format": "date-time"}, "2026-01-02T03:04:05.5+01:00", "passed"),
        ({"format": "date-time"}, "2026-02-30T03:04:05Z", "attributed"),
        ({"format": "date-time"}, "yesterday", "attributed"),
        ({"format": "uri"}, "https://example.com/a?b=%20#c", "passed"),
        ({"format": "uri"}, "example dot com", "attributed"),
        ({"format": "duration"}, "PT1H30M", "passed"),
        ({"format": "duration"}, "PT", "attributed"),
        ({"format": "hostname"}, "-a.example", "attributed"),
        ({"format": "date"}, "yesterday", "attributed"),
        ({"format": "postcode"}, "N1", "unchecked"),
        ({"anyOf": [{"format": "postcode"}, {"type": "null"}]}, "N1", "unchecked"),
        ({"format": "int32"}, 5, "passed"),
        ({"properties": {"a": {"format": "postcode"}}}, {}, "passed"),
    ],
)
def test_json_schema_counts_in_decimals_and_checks_a_format_or_says_so(schema, value, status):
    assert Monitor().run(agent(returns=schema)(lambda: value)).verdict.status == status


def test_a_check_says_whether_its_contract_was_implied_by_an_annotation():
    step = Step(index=0, agent="make", input={"size": "x"}, output={"size": 1})
    for implied in (False, True):
        contract = pickle.loads(pickle.dumps(Contract(Part, implied=implied)))
        checks = [check_returns(contract, step), *check_accepts(contract, step, [step], None)]
        assert [(c.status, c.implied) for c in checks] == [("pass", implied), ("fail", implied)]
