"""The log events' keys and the pytest fixtures. These sets may grow, and must never shrink."""

import contextlib
import logging

import pytest

from culpable import Monitor, agent

_OF_ANY_VERDICT = {
    "run_id",
    "run_name",
    "status",
    "reason",
    "secondary",
    "bystanders",
    "gaps",
    "first_gap",
    "run_thread",
    "trace_id",
}
_OF_A_CAUSE = {
    "cause_kind",
    "cause_agent",
    "cause_consumer",
    "cause_step",
    "cause_within",
    "category",
    "basis",
}


def broken_handoff():
    return agent(name="route", accepts=int)(lambda value: value)(agent(lambda: "one")())


def test_a_verdict_with_a_cause_has_its_keys(events):
    Monitor().run(broken_handoff)
    (record,) = events("verdict")
    assert vars(record).keys() >= _OF_ANY_VERDICT | _OF_A_CAUSE
    assert (record.name, record.levelno) == ("culpable", logging.WARNING)


@pytest.mark.parametrize(("good", "level"), [(True, logging.INFO), (False, logging.WARNING)])
def test_a_verdict_without_a_cause_has_its_keys(events, good, level):
    Monitor(outcome=lambda run: good).run(agent(lambda: "one"))
    (record,) = events("verdict")
    assert vars(record).keys() >= _OF_ANY_VERDICT | {"suspects"}
    assert record.levelno == level


def test_a_violation_has_its_keys(events):
    with contextlib.suppress(ValueError):
        Monitor(strict=True).run(broken_handoff)
    (record,) = events("handoff_violation")
    assert vars(record).keys() >= {"run_id", "producer", "consumer", "field", "reason", "strict"}


def test_a_fault_has_its_keys(events):
    Monitor(on_verdict=lambda verdict: 1 / 0).run(lambda: "one")
    (record,) = events("fault")
    assert vars(record).keys() >= {"run_id", "reason"}


def test_the_plugin_offers_its_fixtures(culpable_pipeline, culpable_agents, culpable_monitor):
    assert (culpable_pipeline, culpable_agents) == (None, {})
    assert isinstance(culpable_monitor, Monitor)


class TestWithAPipeline:
    @pytest.fixture
    def culpable_pipeline(self):
        return broken_handoff

    def test_its_module_gives_the_agents(self, culpable_agents):
        assert culpable_agents.broken_handoff is broken_handoff
