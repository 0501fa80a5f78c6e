"""The `openai` client, for OpenAI and any compatible server."""

try:
    import openai as _  # noqa: F401
except ImportError as error:
    raise ImportError(
        "culpable_adapters.openai needs the 'openai' extra: install culpable[openai]"
    ) from error

from culpable_adapters.openai.client import wrap
from culpable_adapters.openai.judge import OpenAIJudge

__all__ = ["OpenAIJudge", "wrap"]
