"""All that adapters may use besides the public names. It can change in any release."""

from culpable._contracts import Contract
from culpable._evidence.tool_errors import error_in
from culpable._graph.origin import origin_of
from culpable._judging.messages import without_metadata
from culpable._judging.prompt import INSTRUCTIONS, asking_for, evidence, request_for, schema_for
from culpable._judging.question import Generated
from culpable._judging.reply import answer_for
from culpable._judging.truncate import fit, recorded_size
from culpable._logs import log_fault
from culpable._model import Json, Problem
from culpable._model.errors import InputError
from culpable._monitor.live import LiveRun, attach
from culpable._monitor.monitor import begin
from culpable._recording.callee import Callee, callee_of
from culpable._recording.position import Lane, Position, current, lane_owner, position
from culpable._recording.recording import Call, Recording
from culpable._recording.signature import Signature
from culpable._recording.step import OpenStep, is_failure
from culpable._replay.overrides import CallOverrides, overlaid, returning
from culpable._replay.rebuild import Unusable, hints_of, rebuilt, supplied
from culpable._snapshot import snapshot
from culpable._spec import Spec, spec_of, specs_of
from culpable._text import either, error_text, one_line, quoted, shortened, unknown_name
from culpable._values.marks import marks_in

__all__ = [
    "INSTRUCTIONS",
    "Call",
    "CallOverrides",
    "Callee",
    "Contract",
    "Generated",
    "InputError",
    "Json",
    "Lane",
    "LiveRun",
    "OpenStep",
    "Position",
    "Problem",
    "Recording",
    "Signature",
    "Spec",
    "Unusable",
    "answer_for",
    "asking_for",
    "attach",
    "begin",
    "callee_of",
    "current",
    "either",
    "error_in",
    "error_text",
    "evidence",
    "fit",
    "hints_of",
    "is_failure",
    "lane_owner",
    "log_fault",
    "marks_in",
    "one_line",
    "origin_of",
    "overlaid",
    "position",
    "quoted",
    "rebuilt",
    "recorded_size",
    "request_for",
    "returning",
    "schema_for",
    "shortened",
    "snapshot",
    "spec_of",
    "specs_of",
    "supplied",
    "unknown_name",
    "without_metadata",
]
