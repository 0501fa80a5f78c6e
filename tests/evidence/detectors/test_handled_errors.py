"""Errors that the application deals with by design."""

import asyncio
import contextlib

import pytest
from tests.evidence.detectors.kit import disliked

from culpable import Monitor, agent, verdict_of

CITIES = ["Oslo", "Lima", "Pune", "Cork", "Kobe"]


class OutOfAreaError(LookupError):
    pass


def warned(verdict):
    assert verdict.cause is None
    return [(each.agent, each.category) for each in verdict.warnings]


def forecasts(failing, cities=CITIES, **options):
    @agent(**options)
    def forecast(city):
        if city in failing:
            raise ConnectionError("the station is down")
        return f"Dry in {city}."

    def report(cities):
        lines = []
        for city in cities:
            with contextlib.suppress(ConnectionError):
                lines.append(forecast(city))
        return " ".join(lines)

    return Monitor().run(report, cities).verdict


@pytest.mark.parametrize("role", ["agent", "tool"])
def test_one_lost_item_of_a_fan_out_only_warns(role):
    assert warned(forecasts({"Kobe"}, role=role)) == [("forecast", "ConnectionError")]


def test_a_lost_item_is_no_fault_when_the_saved_run_is_diagnosed_again():
    saved = forecasts({"Lima"}).run
    assert warned(Monitor().diagnose(type(saved).from_dict(saved.to_dict())))


@pytest.mark.parametrize(
    "options",
    [
        {"failing": {"Pune", "Cork", "Kobe"}},
        {"failing": {"Lima"}, "cities": CITIES[:2]},
        {"failing": {"Kobe"}, "effects": True},
    ],
    ids=["most are lost", "half is lost", "an action is lost"],
)
def test_a_greater_loss_accuses(options):
    assert forecasts(**options).cause.agent == "forecast"


def test_the_last_round_of_a_chain_is_no_item_of_a_fan_out():
    @agent
    def refine(draft):
        if draft.count("better") == 3:
            raise ConnectionError("the model is down")
        return f"{draft} and better"

    def write(draft):
        with contextlib.suppress(ConnectionError):
            for _ in range(5):
                draft = refine(draft)
        return draft

    assert Monitor().run(write, "A first draft").verdict.cause.agent == "refine"


async def test_an_item_that_gather_returned_as_an_exception_only_warns():
    @agent
    async def forecast(city):
        return {"Oslo": "Dry", "Lima": "Wet", "Pune": "Hot"}[city]

    async def report(cities):
        results = await asyncio.gather(*map(forecast, cities), return_exceptions=True)
        return [each for each in results if isinstance(each, str)]

    verdict = (await Monitor().arun(report, CITIES[:4])).verdict
    assert warned(verdict) == [("forecast", "KeyError")]


@agent
def locate(error):
    raise {"own": OutOfAreaError, "built-in": KeyError}[error]("beyond the last depot")


def by_name(error):
    try:
        return locate(error)
    except (OutOfAreaError, KeyError):
        return "We do not deliver there."


def whatever_it_is(error):
    try:
        return locate(error)
    except Exception:
        return "We do not deliver there."


def test_an_own_exception_that_is_caught_by_name_only_warns():
    verdict = Monitor().run(by_name, "own").verdict
    assert warned(verdict) == [("locate", "OutOfAreaError")]
    assert [check.name for check in disliked(verdict).checks] == ["caught_error"]


@pytest.mark.parametrize(("catch", "error"), [(by_name, "built-in"), (whatever_it_is, "own")])
def test_any_other_swallowed_exception_accuses(catch, error):
    assert Monitor().run(catch, error).verdict.cause.agent == "locate"


def test_an_own_exception_that_ends_the_run_accuses_although_it_was_named():
    def wrap_it(error):
        try:
            return locate(error)
        except OutOfAreaError as caught:
            raise RuntimeError("no quote") from caught

    with pytest.raises(RuntimeError) as raised:
        Monitor().run(wrap_it, "own")
    assert verdict_of(raised.value).cause.agent == "locate"
