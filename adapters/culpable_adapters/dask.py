"""Runs the command line's work on a Dask cluster that is already up."""

import itertools
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from culpable._adapt import InputError, error_text, one_line

try:
    import distributed
except ImportError as error:
    raise ImportError("--scheduler needs the 'dask' extra: install culpable[dask]") from error

__all__: list[str] = []

T = TypeVar("T")

_TICK_SECONDS = 0.5
_AHEAD = 4
_LEAST_AHEAD = 16


class DaskExecutor:
    """Maps jobs over a cluster. It connects as Dask's own configuration says, TLS included."""

    def __init__(self, address: str) -> None:
        self._address = address
        if not address.strip():  # Dask would start a cluster of its own.
            raise InputError("--scheduler needs an address, such as tcp://scheduler:8786")
        try:
            self._client: Any = distributed.Client(address, set_as_default=False)  # type: ignore[no-untyped-call]
        except Exception as error:
            raise self._failure("cannot connect", error) from None

    def close(self) -> None:
        self._client.close()

    def map(
        self, job: Callable[[Any], T], items: Sequence[Any], tick: Callable[[int], None]
    ) -> Iterator[T]:
        """The results in order. Dask gives a dead worker's tasks to another."""
        # A task and not scattered data, which would be lost with the worker that held it.
        shared = self._client.submit(_held, _Sealed(job), pure=False)
        futures = (
            self._client.submit(_called, shared, _Sealed(item), pure=False) for item in items
        )
        # Only so many at a time, or finished results would fill the cluster's memory.
        threads = sum(self._client.nthreads().values())
        waiting = deque(itertools.islice(futures, max(_AHEAD * threads, _LEAST_AHEAD)))
        for yielded in range(len(items)):
            while not self._has_ended(waiting[0]):
                tick(yielded + sum(future.done() for future in waiting))
            yield self._result(waiting.popleft())
            waiting += itertools.islice(futures, 1)
            tick(yielded + 1)

    def _has_ended(self, future: Any) -> bool:
        try:
            future.exception(_TICK_SECONDS)  # `distributed.wait` would need a default client.
        except TimeoutError:
            return False
        except Exception:
            return True  # Its result says how.
        return True

    def _result(self, future: Any) -> Any:
        try:
            return future.result().value
        except InputError:
            raise
        except Exception as error:
            raise self._failure("the work failed", error) from None

    def _failure(self, what: str, error: Exception) -> InputError:
        return InputError(one_line(f"--scheduler {self._address}: {what}: {error_text(error)}"))


class _Sealed:
    """Keeps Dask from searching a value for tasks, and from rebuilding its tuples."""

    def __init__(self, value: Any) -> None:
        self.value = value


def _held(job: _Sealed) -> _Sealed:
    return job


def _called(job: _Sealed, item: _Sealed) -> _Sealed:
    return _Sealed(job.value(item.value))
