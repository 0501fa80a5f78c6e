"""OpenTelemetry: verdicts on the application's spans, and verdicts put on its traces."""

try:
    import opentelemetry.trace  # noqa: F401
except ImportError as error:
    raise ImportError(
        "culpable_adapters.otel needs the 'otel' extra: install culpable[otel]"
    ) from error

from typing import TYPE_CHECKING, Any

from culpable_adapters.otel.report import CurrentTrace as CurrentTrace

if TYPE_CHECKING:
    from culpable_adapters.otel.processor import VerdictProcessor

__all__ = ["VerdictProcessor"]


def __getattr__(name: str) -> Any:
    """The processor needs the SDK, which `Monitor(otel=True)` does not."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from culpable_adapters.otel.processor import VerdictProcessor

    return VerdictProcessor
