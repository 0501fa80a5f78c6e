"""What an adapter needs to be a judge."""

# mypy: implicit-reexport
# ruff: noqa: F401

from culpable._evidence.judging.grading import ChatJudge, Messages, lacks_system_role
from culpable._evidence.judging.prompt import asking_for, blocks_of, cache_key_of
from culpable._evidence.judging.question import Generated, evidence
from culpable._evidence.judging.truncate import CutOff, Overflow, overflowed, require_read_whole
from culpable._model.values.replies import refusal_in, shortfall_of
