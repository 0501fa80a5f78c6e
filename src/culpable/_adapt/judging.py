"""What an adapter needs to be a judge."""

from culpable._judging.prompt import INSTRUCTIONS, asking_for
from culpable._judging.question import Generated, evidence, request_for, schema_for
from culpable._judging.reply import answer_for
from culpable._judging.truncate import fit, recorded_size

__all__ = [
    "INSTRUCTIONS",
    "Generated",
    "answer_for",
    "asking_for",
    "evidence",
    "fit",
    "recorded_size",
    "request_for",
    "schema_for",
]
