"""A judge that runs inside the process, on transformers."""

from importlib.util import find_spec as _find_spec

try:
    # Found but not imported, which takes seconds and can wait for the first question.
    if not (_find_spec("torch") and _find_spec("transformers")):
        raise ModuleNotFoundError("torch or transformers is not installed")
except ImportError as error:
    raise ImportError(
        "culpable_adapters.local needs the 'local' extra: install culpable[local]"
    ) from error

from culpable_adapters.local.judge import LocalJudge

__all__ = ["LocalJudge"]
