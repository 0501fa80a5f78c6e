"""What an adapter needs to find the spec and the contracts of a step."""

from culpable._contracts import Contract
from culpable._contracts.spec import (
    WILDCARD,
    Overlay,
    Spec,
    laid_over,
    spec_of,
    specs_of,
    wildcard_in,
)
from culpable._model.bytecode import is_own_module, names_in
from culpable._model.sources import Home, file_and_line, source_of
from culpable._recording.callee import Callee, callee_of
from culpable._recording.signature import Signature

__all__ = [
    "WILDCARD",
    "Callee",
    "Contract",
    "Home",
    "Overlay",
    "Signature",
    "Spec",
    "callee_of",
    "file_and_line",
    "is_own_module",
    "laid_over",
    "names_in",
    "source_of",
    "spec_of",
    "specs_of",
    "wildcard_in",
]
