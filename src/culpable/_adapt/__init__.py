"""What an adapter may use of the core, beyond its public names. It can change in any release.

This module has what every adapter needs to record a run. The names for specs, judges, replays and
span processors are in modules of their own.
"""

# mypy: implicit-reexport
# ruff: noqa: F401

import functools
from collections.abc import Callable, Iterable, Mapping

from culpable._contracts.spec import Spec, guarded_specs
from culpable._model import Json, Problem
from culpable._model.bytecode import (
    Use,
    closed_over,
    is_own_module,
    key_returned_by,
    names_in,
    uses_of,
)
from culpable._model.errors import InputError, RepeatedAction, RuleViolation, is_failure
from culpable._model.frameworks import (
    MODEL_NODES,
    UNNAMED_GRAPH,
    descends_from,
    goto_of,
    is_control_flow,
    is_plumbing_name,
    is_refused_resume,
)
from culpable._model.metadata import applications_own
from culpable._model.run import is_traced, trimmed_name
from culpable._model.snapshot import identifier, snapshot
from culpable._model.text import either, error_text, one_line, quoted, shortened, unknown_name
from culpable._model.values import guardrails
from culpable._model.values.marks import marks_in
from culpable._model.values.mcp import content_of_result
from culpable._model.values.messages import (
    answered_id,
    calls_in,
    calls_of,
    is_message,
    is_result,
    without_metadata,
)
from culpable._model.values.paths import same
from culpable._model.values.replies import (
    ending_of,
    finish_reason_in,
    is_json,
    names_of_tools,
    text_and_calls,
)
from culpable._model.values.tool_errors import error_in, is_error_result
from culpable._monitor.live import LiveRun, attach
from culpable._monitor.monitor import Monitor
from culpable._recording.callee import has_guarded_functions
from culpable._recording.guard import GUARDS, Guard
from culpable._recording.lanes import Lane, lane_owner
from culpable._recording.outside import note_outside_call
from culpable._recording.recording import Recording, guarded
from culpable._recording.step import OpenStep, Position, current, position, standing_at, start_of
from culpable._recording.tries import FEEDBACK, Tries, takes_feedback
from culpable._runtime.forks import new_lock, reset_in_child
from culpable._runtime.logs import log_fault
from culpable._runtime.plans import is_own_work, off_loop


def begin(
    monitor: Monitor,
    name: str,
    input: object,
    *,
    thread: object = None,
    tags: Iterable[str] | Mapping[str, object] = (),
    metadata: object = None,
    pipeline: Callable[[], str | None] | None = None,
) -> LiveRun:
    """Begin a run and return it. `metadata` is that of the framework's config."""
    return LiveRun(monitor._config, name, input, thread, tags, applications_own(metadata), pipeline)


async def look_up_paused(monitor: Monitor, name: str, thread: object) -> bool:
    """Read a run that is about to resume, off the event loop. Return `False` on a fault."""
    if monitor._config.store is not None:
        try:
            keys = snapshot(str(name)), identifier(str(thread))
            await off_loop(functools.partial(monitor._config.paused.look_up, *keys))
        except Exception:  # The resume will meet it again, and make it a gap.
            return False
    return True


def is_enabled(monitor: Monitor) -> bool:
    return monitor._config.enabled


def is_strict(monitor: Monitor) -> bool:
    return monitor._config.strict


def declared_replayable(monitor: Monitor) -> bool | None:
    """The `replayable` that a monitor was given."""
    return monitor._config.replayable


def agents_of(monitor: Monitor) -> Mapping[str, Spec]:
    """The specs in a monitor's own `agents=`."""
    overlay = monitor._config.overlay
    return overlay.agents if overlay else {}


def may_meet_a_guard(monitor: Monitor, agents: Mapping[str, Spec]) -> bool:
    """Whether a run has to be followed even if its monitor is off. `agents` are the adapter's."""
    if not guarded_specs:
        return False
    specs = [*agents.values(), *agents_of(monitor).values()]
    return any(spec.is_guarded for spec in specs) or has_guarded_functions()
