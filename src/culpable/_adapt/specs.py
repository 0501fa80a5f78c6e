"""What an adapter needs to find a step's spec, its contracts and where it is defined."""

# mypy: implicit-reexport
# ruff: noqa: F401

from culpable._contracts import Contract
from culpable._contracts.spec import (
    WILDCARD,
    Spec,
    laid_over,
    refuse_guards,
    spec_of,
    specs_of,
    wildcard_in,
)
from culpable._model.sources import Home, file_and_line, source_of
from culpable._recording.callee import Callee, callee_of
from culpable._recording.signature import Signature
