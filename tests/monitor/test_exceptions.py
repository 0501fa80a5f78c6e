import copy
import json
import pickle
from dataclasses import dataclass

import pytest

from culpable import Monitor, agent, verdict_of


class Refused(Exception):
    def __init__(self, code):
        self.code = code


class Stopped(KeyboardInterrupt):
    pass


@dataclass(frozen=True)
class Frozen(Exception):
    code: int


@agent
def pay(error):
    raise error


def raised_by_a_run(error):
    try:
        Monitor().run(pay, error)
    except BaseException as raised:
        return raised


@pytest.mark.parametrize("error", [Refused(402), KeyError("order"), Frozen(402), Stopped()])
def test_an_exceptions_attributes_stay_fit_for_json(error):
    before = dict(vars(error))
    raised = raised_by_a_run(error)
    assert json.loads(json.dumps(vars(raised))).items() >= before.items()
    assert verdict_of(raised).run.steps[0].agent == "pay"


def test_the_verdict_is_pickled_and_copied_with_its_exception():
    error = raised_by_a_run(Refused(402))
    for other in (pickle.loads(pickle.dumps(error)), copy.deepcopy(error)):
        assert verdict_of(other).cause == verdict_of(error).cause


def test_an_exception_that_ends_two_runs_has_the_later_verdict_and_its_own_notes():
    error = Refused(402)
    error.add_note("culpable: the application's own note")
    first = verdict_of(raised_by_a_run(error))
    assert verdict_of(raised_by_a_run(error)).run_id != first.run_id
    assert error.__notes__[0] == "culpable: the application's own note"
    assert len(error.__notes__) == 2
