"""The judge's part in a replay: it proposes repairs, and assesses those that cannot be run."""

from collections.abc import Sequence

from culpable._attribution.rule.nominees import last_writers
from culpable._contracts.breach import SAVED
from culpable._contracts.spec import Spec
from culpable._evidence.judging.prompt import RECORDED_TEXT, delimited
from culpable._evidence.judging.session import JudgeSession, NoAnswer, Request
from culpable._evidence.judging.truncate import cut
from culpable._evidence.questions import Questions
from culpable._model import Check, Json, Signal, Step, Verdict
from culpable._model.errors import summary_of
from culpable._model.methods import traits_of
from culpable._model.signals import comments_in
from culpable._model.text import error_text, shortened
from culpable._model.values.marks import marks_in
from culpable._model.values.messages import fingerprint, without_metadata
from culpable._replay.blame import accused_steps
from culpable._replay.repair import BoundRepair, Repair
from culpable._replay.trials import Conclusion
from culpable._runtime.plans import Plan

_SUSPECTS = 5

_PROPOSE = f"""\
A run of a multi-agent application went wrong. You see one of its steps, which may or may not be \
at fault. Give the {{answer}} that this step should have given.

Use only what the step itself received. Take that as true, and add no fact that it could not have \
known. Keep the form, and change as little as will do. If it did its job, give its {{answer}} back \
unchanged.

{RECORDED_TEXT}"""

_ASSESS = f"""\
A run of a multi-agent application went wrong, and it cannot be run again. Say whether it would \
have gone well with one change, if every other step had worked in the way that it did.

Answer "yes" only if you can follow the change through to a good result, "no" if the failure \
would remain, and otherwise "unsure".

{RECORDED_TEXT}"""


def complaint_of(signals: Sequence[Signal]) -> str:
    """Return the user's comments, as a judge is shown them."""
    return shortened(comments_in(signals), 2000)


def rubric_from(complaint: str) -> str:
    """Return the rubric for the result of a rerun, when only a user found the first one bad."""
    return (
        "A user complained about an earlier result for this request. This result passes only if "
        "it answers the request and gives no ground for the same complaint, which is:\n"
        + delimited("complaint", complaint)
    )


def propose(
    verdict: Verdict, specs: Sequence[Spec | None], judge: JudgeSession
) -> Plan[tuple[list[BoundRepair], list[Check]]]:
    """Return the judge's repairs for the top suspects, and a gap for each that is of no use."""
    steps = _worth_repairing(verdict)
    judge.renew()
    replies = yield from judge.generate(
        lambda room: [_request(step, specs[step.index] or Spec(), verdict, room) for step in steps]
    )
    repairs, gaps = [], []
    for step, reply in zip(steps, replies, strict=True):
        repair = _repair_in(reply, step, specs[step.index] or Spec())
        if isinstance(repair, NoAnswer):
            gaps.append(
                Check(
                    name="repair",
                    method="repair",
                    source="model",
                    status="skipped",
                    step=step.index,
                    reason=f"no repair was proposed: {repair.reason}",
                )
            )
        elif repair:
            repairs.append(BoundRepair(repair, (step,), proposed=True))
    return repairs, gaps


def _worth_repairing(verdict: Verdict) -> list[Step]:
    run = verdict.run
    excused = {cause.step for cause in verdict.bystanders}
    writers = last_writers(run)
    steps = []
    for index in dict.fromkeys([*accused_steps(verdict), *(s.step for s in verdict.suspects)]):
        if index is None or index in excused:
            continue
        step = run.steps[index]
        # What a tool returns is a fact about the world, which a judge could only make up.
        is_agents_work = step.kind in ("agent", "router")
        has_ended = step.ending in ("returned", "raised", "refused")
        if is_agents_work and has_ended and (_chose_a_route(step) or index not in writers):
            steps.append(step)
    return steps[:_SUSPECTS]


def _chose_a_route(step: Step) -> bool:
    return len(step.routes) > 1 and (step.kind == "router" or bool(step.goto and not step.output))


def _request(step: Step, spec: Spec, verdict: Verdict, room: int) -> Request:
    charges = [
        check.reason
        for check in verdict.checks
        if check.step == step.index and check.status == "fail" and traits_of(check).option
    ]
    calls = [
        {"tool": call.agent, "input": call.input, "output": call.error or call.output}
        for call in Questions(verdict.run).calls_of(step)
    ]
    if _chose_a_route(step):
        answer, given = "route", list(step.goto)
        shape = {"type": "string", "enum": list(step.routes)}
    else:
        answer, given = "output", step.output
        shape = _shape_of_output(step, spec, verdict)
    parts = {
        "agent": step.agent,
        "rubric": spec.rubric,
        "reference": spec.reference if isinstance(spec.reference, str) else None,
        "input": step.input,
        "tool calls": calls or None,
        answer: given,
        "error": step.error,
        "agents that exist": (step.role == "router" and verdict.run.agents) or None,
        "failed checks": charges or None,
        "complaint of the user": complaint_of(verdict.signals) or None,
    }
    return _prompt(_PROPOSE.replace("{answer}", answer), parts, room), _object({answer: shape})


def _prompt(task: str, parts: dict[str, Json], room: int) -> str:
    shown = {name: without_metadata(value) for name, value in parts.items() if value is not None}
    fitted = cut(shown, room)
    blocks = fitted.items() if isinstance(fitted, dict) else [("run", fitted)]
    return "\n\n".join([task, *(f"The {name}:\n{delimited(name, data)}" for name, data in blocks)])


def _shape_of_output(step: Step, spec: Spec, verdict: Verdict) -> Json:
    if spec.returns:
        try:
            return dict(spec.returns.schema())
        except Exception:  # A type with no JSON Schema. The contract is still applied afterwards.
            return {}
    # Its form may be the very thing that is wrong.
    if any(check.step == step.index and check.problems for check in verdict.checks):
        return {"type": "object"} if isinstance(step.output, dict) else {}
    return _shape_of(without_metadata(step.output))


def _shape_of(value: Json) -> Json:
    if isinstance(value, dict):
        # A field that was dropped has to be put back, so others are allowed. llama.cpp allows
        # none unless it is told to.
        fields = {key: _shape_of(item) for key, item in value.items()}
        return {"type": "object", "properties": fields, "additionalProperties": True}
    if isinstance(value, list):
        shapes = [_shape_of(item) for item in value[:20]]
        alike = shapes and all(each == shapes[0] for each in shapes)
        return {"type": "array", "items": shapes[0] if alike else {}}
    kinds = {str: "string", bool: "boolean", int: "number", float: "number"}
    return {"type": kinds[type(value)]} if value is not None else {}


def _object(fields: dict[str, Json]) -> Json:
    schema = {"type": "object", "required": list(fields), "additionalProperties": False}
    for shape in fields.values():  # References start from the root.
        schema |= {key: shape.pop(key) for key in ("$defs", "definitions") if key in shape}
    return schema | {"properties": fields}


def _repair_in(reply: Json, step: Step, spec: Spec) -> Repair | NoAnswer | None:
    """Return the repair in the judge's reply, or `None` if it would change nothing."""
    if isinstance(reply, NoAnswer):
        return reply
    if _chose_a_route(step):
        return None if step.goto == (reply["route"],) else Repair.route(step.index, reply["route"])
    value = reply["output"]
    if fingerprint(value) == fingerprint(step.output):
        return None
    if marks_in(value):
        return NoAnswer("the judge's output holds a value that was cut or redacted")
    try:
        breaches = spec.returns.examine(value, SAVED).breaches if spec.returns else []
    except Exception as error:
        return NoAnswer(f"the contract raised {error_text(error)}")
    if breaches:
        problems = summary_of([each.problem(value) for each in breaches])
        return NoAnswer(f"the judge's output breaks the contract: {problems}")
    return Repair.output(step.index, value)


def assess(
    bound: BoundRepair, value: Json, verdict: Verdict, rubric: str | None, judge: JudgeSession
) -> Plan[Conclusion]:
    """Return the judge's opinion of a repair. `value` is the repair's, already redacted."""
    run = verdict.run
    parts = {
        "request": run.input,
        "steps": [
            {"step": s.index, "agent": s.agent, "input": s.input, "output": s.error or s.output}
            for s in run.steps
            if s.kind != "model"
        ],
        "result": run.error or run.output,
        "failure": verdict.symptom,
        "complaint of the user": complaint_of(verdict.signals) or None,
        "standard for a good result": rubric,
        "change": {"change": str(bound), "steps": [s.index for s in bound.steps], "value": value},
    }
    schema = _object(
        {"reason": {"type": "string"}, "mends": {"type": "string", "enum": ["yes", "no", "unsure"]}}
    )
    judge.renew()
    (reply,) = yield from judge.generate(lambda room: [(_prompt(_ASSESS, parts, room), schema)])
    if isinstance(reply, NoAnswer):
        return Conclusion("unclear", reply.reason)
    reason = shortened(reply["reason"], 1000)
    if reply["mends"] == "unsure":
        return Conclusion("unclear", f"the judge could not tell: {reason}")
    return Conclusion("mends" if reply["mends"] == "yes" else "futile", reason)
