"""What every format does to make an imported run like one that we recorded."""

from culpable._model import Check, Json, Run, Step, evolve
from culpable._model.metadata import bounded
from culpable._model.snapshot import Snapshots, identifier, memory, snapshot
from culpable._model.snapshot.redaction import Redaction
from culpable._model.snapshot.unnamed import unnamed
from culpable._model.text import one_line, shortened
from culpable._model.values.hosted import hosted_calls_in
from culpable._model.values.messages import text_in
from culpable._model.values.parsing import as_dict, as_list

_STEP_FIELDS = ("input", "output", "error", "state", "changed", "parse_error")
_RUN_FIELDS = ("input", "output", "error", "context")


def each_redacted(values: list[Json]) -> list[Json]:
    """The values without their secrets. What one of them shows is hidden in the others too."""
    unnamed.refresh()
    snapshots = Snapshots()
    taken = [snapshots.take(value) for value in values]
    if snapshots.secrets:
        return Redaction((), snapshots.secrets)(taken)
    return taken


def redacted(run: Run) -> Run:
    """The run without its secrets, or those of the turns of its thread that were read before it."""
    unnamed.refresh()
    snapshots = Snapshots()

    def taken(record: Run | Step, names: tuple[str, ...]) -> dict[str, Json]:
        values = {name: getattr(record, name) for name in names}
        return {name: snapshots.take(value) for name, value in values.items() if value is not None}

    run = evolve(
        run,
        **taken(run, _RUN_FIELDS),
        thread=run.thread and identifier(run.thread),
        tags=tuple(map(snapshot, run.tags)),
        metadata=bounded(run.metadata, snapshots.take),
        steps=tuple(evolve(step, **taken(step, _STEP_FIELDS)) for step in run.steps),
        signals=tuple(evolve(signal, value=snapshots.take(signal.value)) for signal in run.signals),
        checks=Redaction(())(run.checks) if run.checks else (),
    )
    if snapshots.secrets:
        memory.remember(run.id, run.thread, snapshots.secrets)
    secrets = snapshots.secrets | memory.recall((), run.thread)
    if secrets:
        return Redaction((), secrets)(run)
    return run


def answer_of(reply: Json) -> Json:
    """A model's reply as an agent's answer, without the calls of the provider's own tools."""
    if hosted_calls_in(reply):
        return text_in(reply) or reply
    return reply


def refused_arguments(tool: Step, writer: int | None) -> Check:
    """The check that charges the `writer` of a call, as the live adapters record it."""
    problems = [_described(error) for error in as_list(tool.output)]
    reason = "; ".join(filter(None, problems[:3])) or tool.error
    return Check(
        name="arguments",
        category="contract_violation",
        status="fail",
        method="error",
        step=writer,
        consumer=tool.agent,
        consumer_step=tool.index,
        reason=shortened(one_line(reason or "the arguments do not fit its schema"), 400),
    )


def _described(error: Json) -> str | None:
    """One of pydantic's errors, such as `port: Field required`."""
    fields = as_dict(error)
    problem = fields.get("msg") or fields.get("type")
    if not problem:
        return None
    place = ".".join(map(str, as_list(fields.get("loc"))))
    return f"{place or 'the arguments'}: {problem}"
