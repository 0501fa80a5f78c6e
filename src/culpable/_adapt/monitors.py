"""What an adapter may ask of a `Monitor`, beyond its public methods."""

import functools
from collections.abc import Callable, Iterable, Mapping

from culpable._model.metadata import applications_own
from culpable._model.snapshot import snapshot
from culpable._monitor.live import LiveRun
from culpable._monitor.monitor import Monitor
from culpable._runtime.plans import off_loop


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
    """Begins a run for an adapter, and returns it. `metadata` is that of the framework's config."""
    own = applications_own(metadata)
    return LiveRun(monitor._config, name, input, thread, tags, own, pipeline)


async def look_up_paused(monitor: Monitor, name: str, thread: object) -> bool:
    """Reads a run that is about to resume, off the event loop. Returns `False` on a fault."""
    if monitor._config.store is not None:
        try:
            keys = snapshot(str(name)), snapshot(str(thread))
            await off_loop(functools.partial(monitor._config.paused.look_up, *keys))
        except Exception:  # The resume will meet it again, and make it a gap.
            return False
    return True


def is_enabled(monitor: Monitor) -> bool:
    """Whether a monitor is switched on."""
    return monitor._config.enabled


def declared_replayable(monitor: Monitor) -> bool | None:
    """Returns the `replayable` that a monitor was given."""
    return monitor._config.replayable


def is_strict(monitor: Monitor) -> bool:
    """Whether a monitor raises on a broken contract."""
    return monitor._config.strict
