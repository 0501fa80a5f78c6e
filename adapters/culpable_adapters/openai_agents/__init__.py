"""The OpenAI Agents SDK."""

try:
    import agents as _  # noqa: F401
except ImportError as error:
    raise ImportError(
        "culpable_adapters.openai_agents needs the 'openai-agents' extra: "
        "install culpable[openai-agents]"
    ) from error

from culpable_adapters.openai_agents.runner import Runner

__all__ = ["Runner"]
