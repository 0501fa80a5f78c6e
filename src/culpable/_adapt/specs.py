"""What an adapter needs to find the spec and the contracts of a step."""

from culpable._contracts import Contract
from culpable._recording.callee import Callee, callee_of
from culpable._recording.signature import Signature
from culpable._spec import WILDCARD, Overlay, Spec, laid_over, spec_of, specs_of, wildcard_in

__all__ = [
    "WILDCARD",
    "Callee",
    "Contract",
    "Overlay",
    "Signature",
    "Spec",
    "callee_of",
    "laid_over",
    "spec_of",
    "specs_of",
    "wildcard_in",
]
