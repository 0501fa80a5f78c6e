"""What every interface's contenders share: their shape, our monitor, and the peers' clients."""

import logging
import os
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from langfuse import Langfuse
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from overhead_parts.tracers import smith_client

from chats.script import Chat, Say
from culpable import Monitor, Verdict


@dataclass(frozen=True)
class Setting:
    """Whether turns are awaited, and the loopback server for exports with its count of bytes."""

    asynchronous: bool
    url: str
    received: Any


@dataclass(frozen=True)
class Contender:
    """One way to run chats.

    Attributes:
        open: Builds the application for a chat on a thread. This is not timed.
        flush: Waits for work in the background, which is timed. It returns how much was recorded
            since the last flush, or None for a contender that records nothing.
        log_level: The level of the `culpable` log while this contender runs.
        provider: Where its spans go, if it makes any.
    """

    open: Callable[[Chat, str], Say]
    flush: Callable[[], int | None] = lambda: None
    log_level: int = logging.CRITICAL
    provider: TracerProvider | None = None


Build = Callable[[Setting], Contender]


@dataclass(frozen=True)
class Interface:
    """How to build the contenders for one kind of application.

    Attributes:
        bare: The application with nothing added.
        ours: With culpable, given also a folder for the store or None.
        peers: With other tracers. The target is set by the cheapest.
        others: Contenders that are shown for scale, and set no target.
        on_top_of: The peer whose spans culpable reads, and whose cost is therefore not ours.
    """

    bare: Build
    ours: Callable[[Setting, Path | None], Contender]
    peers: dict[str, Build]
    others: dict[str, Build] = field(default_factory=dict)
    on_top_of: str | None = None

    @property
    def without_us(self) -> Build:
        return self.peers[self.on_top_of] if self.on_top_of else self.bare


class Ours:
    """A monitor that counts the verdicts it gives on runs with a model call."""

    def __init__(self, store: Path | None) -> None:
        self.monitor = Monitor(record=store, on_verdict=self._count)
        self._log_level = logging.INFO if store else logging.CRITICAL
        self._verdicts = 0

    def watching(self, contender: Contender) -> Contender:
        return replace(contender, flush=self._flush, log_level=self._log_level)

    def _count(self, verdict: Verdict) -> None:
        self._verdicts += any(step.kind == "model" for step in verdict.run.steps)

    def _flush(self) -> int:
        self.monitor.flush()
        count, self._verdicts = self._verdicts, 0
        return count


class Fuse:
    """A Langfuse client that exports to memory, so that it pays for no encoding or network."""

    def __init__(self, setting: Setting) -> None:
        os.environ["LANGFUSE_MEDIA_UPLOAD_ENABLED"] = "false"
        self.provider = TracerProvider()
        self._exporter = InMemorySpanExporter()
        self.client = Langfuse(
            public_key="unused",
            secret_key="unused",
            base_url=setting.url,
            tracer_provider=self.provider,
            span_exporter=self._exporter,
        )

    def flush(self) -> int:
        self.client.flush()
        return _drained(self._exporter)


class OpenInference:
    """OpenInference's tracer provider, which exports each span to memory as it ends."""

    def __init__(self) -> None:
        from openinference.instrumentation import TracerProvider

        self.provider = TracerProvider()
        self._exporter = InMemorySpanExporter()
        self.provider.add_span_processor(SimpleSpanProcessor(self._exporter))

    def flush(self) -> int:
        return _drained(self._exporter)


class Smith:
    """A LangSmith client that exports to the loopback server, as it has no exporter to memory."""

    def __init__(self, setting: Setting) -> None:
        self.client = smith_client(setting.url)
        self._received = setting.received
        self._received.value = 0

    def flush(self) -> int:
        """Returns the kilobytes that the server received."""
        self.client.flush()
        count, self._received.value = self._received.value, 0
        return count // 1000


def _drained(exporter: InMemorySpanExporter) -> int:
    """Empty an exporter, and return how many spans it had."""
    count = len(exporter.get_finished_spans())
    exporter.clear()
    return count


def log_to_nowhere() -> None:
    """Have the `culpable` log formatted and written, but not shown."""
    log = logging.getLogger("culpable")
    log.addHandler(logging.FileHandler(os.devnull))
    log.propagate = False
