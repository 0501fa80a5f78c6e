"""A verdict's fingerprint, as a function."""

from culpable._model.fingerprints import field_of
from culpable._model.verdict import Verdict, key_of

__all__ = ["field_of", "fingerprint_in", "key_of"]


def fingerprint_in(verdict: Verdict) -> str | None:
    """Returns the fingerprint of a run's cause, or `None` if the run is not known to be bad."""
    return verdict.fingerprint
