"""Reports on stores and on runs that a test spells out."""

import json

from culpable import Cause, Run, Step, Verdict, read
from culpable._cli import main
from culpable._io.store.folder import Store
from culpable._model.evidence import Quotation

HOSTILE = "</script><script>window.ran=1</script><img src=x onerror=window.ran=1><!-- ${x} $data"


def report_on(runs, *words):
    file = runs.parent / "report.html"
    assert main(["report", str(runs), "-o", str(file), *map(str, words)]) == 0
    return file


def written(file, *records):
    """A file of runs, or of conversations."""
    data = (each.to_dict() if isinstance(each, Run) else each for each in records)
    file.write_text("".join(json.dumps(each) + "\n" for each in data))
    return file


def chat_run(folder, messages):
    (run,) = read(written(folder / "chat.jsonl", {"messages": messages}))
    return run


def reviewed(folder, run, step, quotations=(), rule=None, harm=True):
    """A report on a run in which a mistake was found. A quotation is a step and its words."""
    found = Cause(
        kind="step",
        agent=run.steps[step].agent,
        step=step,
        basis="judged",
        reason="It refunded the order.",
        rule=rule,
        evidence=tuple(Quotation(step=at, text=words) for at, words in quotations),
    )
    if harm:
        verdict = Verdict(status="attributed", run=run, cause=found)
    else:
        verdict = Verdict(status="passed", run=run, warnings=(found,))
    Store(folder / "runs").write(verdict)
    return report_on(folder / "runs")


def one_step(run_id, given=None, error=None, **fields):
    """A run that fails in its only step if it has an `error`."""
    ending = "raised" if error else "returned"
    step = Step(index=0, agent="work", input=given, output="done", error=error, ending=ending)
    failure = {"error": error, "error_from": 0, "ending": ending} if error else {}
    return Run(id=run_id, steps=(step,), output="done", **failure, **fields)
