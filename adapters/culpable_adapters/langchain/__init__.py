"""LangChain's chat models and runnables."""

try:
    import langchain_core as _  # noqa: F401
except ImportError as error:
    raise ImportError(
        "culpable_adapters.langchain needs the 'langchain' extra: install culpable[langchain]"
    ) from error

from culpable_adapters.langchain import unreported as _unreported
from culpable_adapters.langchain.handler import CallbackHandler
from culpable_adapters.langchain.judge import LangChainJudge

__all__ = ["CallbackHandler", "LangChainJudge"]

_unreported.listen()
