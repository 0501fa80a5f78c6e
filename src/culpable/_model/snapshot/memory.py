"""What this process remembers of the secrets that its recent runs hid.

A thread's next turn, or a user's comment, may repeat a secret without the name that gave it away.
"""

from collections.abc import Iterable

from culpable._model.snapshot.cache import Recent

_MOST_ENTRIES = 10_000
_MOST_SECRETS = 10_000

_by_run: Recent[tuple[str, ...]] = Recent(_MOST_ENTRIES)
_by_thread: Recent[dict[str, None]] = Recent(_MOST_ENTRIES)


def remember(run_id: str, thread: str | None, secrets: Iterable[str]) -> None:
    """Keep the secrets that a run has shown, for comments on it and its thread's later turns."""
    shown = tuple(secrets)
    _by_run.put(run_id, shown)
    if thread is None or not shown:
        return
    kept = _by_thread.get(thread) or {}
    for secret in shown:
        kept.pop(secret, None)  # One that is still in use is the last to be forgotten.
        kept[secret] = None
    for secret in list(kept)[:-_MOST_SECRETS]:
        kept.pop(secret, None)
    _by_thread.put(thread, kept)


def recall(run_ids: Iterable[str], thread: str | None) -> set[str]:
    """Return the secrets of these runs, and of all turns of this thread."""
    secrets = set(_by_thread.get(thread) or ())
    for run_id in run_ids:
        secrets.update(_by_run.get(run_id) or ())
    return secrets


def is_remembered(run_id: str) -> bool:
    """Whether this process has the secrets of a run, even if it had none."""
    return _by_run.get(run_id) is not None
