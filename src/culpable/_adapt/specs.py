"""What an adapter needs to find the spec and the contracts of a step."""

from culpable._contracts import Contract
from culpable._recording.callee import Callee, callee_of
from culpable._recording.signature import Signature
from culpable._spec import Spec, spec_of, specs_of

__all__ = ["Callee", "Contract", "Signature", "Spec", "callee_of", "spec_of", "specs_of"]
