"""Exact-match attribution accuracy on Who&When (Zhang et al., ICML 2025).

    python benchmarks/who_and_when.py DATA                          # code alone
    python benchmarks/who_and_when.py DATA --judge openai:gpt-4o    # the published setting
    python benchmarks/who_and_when.py DATA --questions FOLDER       # any model, through files

DATA is a folder of the benchmark's JSON logs, or a folder of such folders. The answer for a log is
the verdict's cause, else its top suspect. Neither the labels nor the task's answer reach culpable.
With a judge, one plain prompt to the same model is measured beside it.
"""

import argparse
import hashlib
import itertools
import json
import logging
import math
import os
import statistics
import sys
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from answering import ONE_PROMPT_SCHEMA, FolderJudge, Metered, one_prompt

import culpable
from culpable import Judge, Monitor, Run, Signal
from culpable._evidence.judging.session import JudgeSession, NoAnswer
from culpable._runtime.plans import run_sync
from culpable._runtime.plugins import judge_named

OUTAGES = ("the judge failed", "the judge timed out", "the judge could not start", "paused")


@dataclass(frozen=True)
class Log:
    path: Path
    run: Run
    agent: str
    step: int

    @property
    def name(self) -> str:
        return f"{self.path.parent.name}/{self.path.name}"


@dataclass(frozen=True)
class Result:
    key: str
    log: str
    agent: str | None
    step: int | None
    status: str
    reason: str
    gaps: list[str]
    questions: int
    tokens_in: int
    tokens_out: int
    seconds: float
    characters: int = 0


def load(path: Path) -> Log:
    runs = list(culpable.read(path))
    try:
        labels = json.loads(path.read_bytes())
        (run,) = runs
        return Log(path, run, labels["mistake_agent"].strip(), int(labels["mistake_step"]))
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise ValueError(
            f"{path}: not one JSON log with a mistake_agent and a mistake_step ({error!r})"
        ) from None


def subsets(data: Path, shortest: int | None) -> dict[str, list[Log]]:
    found: dict[str, list[Log]] = {}
    paths = [data] if data.is_file() else data.rglob("*.json")
    for path in sorted(paths, key=lambda path: (path.parent, len(path.name), path.name)):
        found.setdefault(path.resolve().parent.name, []).append(load(path))
    if not found:
        raise ValueError(f"{data}: no .json logs there")
    if shortest is None:
        return found
    return {name: sorted(logs, key=length)[:shortest] for name, logs in found.items()}


def length(log: Log) -> int:
    return sum(len(str(step.output)) for step in log.run.steps)


def analysed(log: Log, key: str, judge: Metered | None, deadline: float) -> Result:
    started = time.perf_counter()
    monitor = Monitor(judge=judge, deadline=deadline)
    verdict = monitor.diagnose(log.run, signals=[Signal(kind="failed")])
    answer = verdict.cause or next(iter(verdict.suspects), None)
    step = answer.step if answer else None
    if verdict.cause and verdict.cause.kind == "input":
        step = next(iter(verdict.cause.related), None)
    return Result(
        key=key,
        log=log.name,
        agent=None if step is None else log.run.steps[step].agent,
        step=step,
        status=verdict.status,
        reason=verdict.cause.reason if verdict.cause else "",
        gaps=[str(gap) for gap in verdict.gaps],
        questions=verdict.cost.questions,
        tokens_in=verdict.cost.tokens_in,
        tokens_out=verdict.cost.tokens_out,
        seconds=time.perf_counter() - started,
        characters=judge.characters if judge else 0,
    )


def asked_once(log: Log, key: str, judge: Metered, deadline: float) -> Result:
    session = JudgeSession(judge, deadline=deadline)
    (answer,) = run_sync(session.generate(lambda _: [(one_prompt(log.run), ONE_PROMPT_SCHEMA)]))
    gaps = [answer.reason] if isinstance(answer, NoAnswer) else []
    step = None if gaps or not 0 <= answer["step"] < len(log.run.steps) else int(answer["step"])
    return Result(
        key=key,
        log=log.name,
        agent=None if step is None else log.run.steps[step].agent,
        step=step,
        status="unexplained" if step is None else "attributed",
        reason="" if gaps else answer["reason"],
        gaps=gaps,
        questions=session.cost.questions,
        tokens_in=session.cost.tokens_in,
        tokens_out=session.cost.tokens_out,
        seconds=session.cost.seconds,
        characters=judge.characters,
    )


def is_outage(result: Result) -> bool:
    return any(words in gap for gap in result.gaps for words in OUTAGES)


def saved_results(path: Path | None) -> dict[str, Result]:
    """What an earlier run finished. A log on which the judge was down is done again."""
    if path is None or not path.exists():
        return {}
    results = []
    for number, line in enumerate(path.read_bytes().splitlines(), 1):
        try:
            if line.strip():
                results.append(Result(**json.loads(line)))
        except (ValueError, TypeError):
            print(f"{path}:{number}: not a result, skipped", file=sys.stderr)
    return {result.key: result for result in results if not is_outage(result)}


def save(path: Path, result: Result) -> None:
    with path.open("a+b") as file:
        file.seek(max(file.tell() - 1, 0))
        torn = file.read(1) not in (b"", b"\n")
        file.write(b"\n" * torn + json.dumps(asdict(result)).encode() + b"\n")


def setting_of(options: argparse.Namespace) -> str:
    """Changes with the judge and the review's code, to keep stale results out."""
    digest = hashlib.sha256(repr(options.judge).encode())
    for path in sorted((Path(culpable.__file__).parent / "_evidence").rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()[:12]


def rate(right: float, total: int) -> str:
    """A percentage with its 95% Wilson interval."""
    share, z = right / total, 1.96
    centre = share + z * z / (2 * total)
    spread = z * math.sqrt(share * (1 - share) / total + z * z / (4 * total * total))
    low, high = ((centre + sign * spread) / (1 + z * z / total) for sign in (-1, 1))
    return f"{100 * share:5.1f} ({100 * abs(low):.0f} to {100 * high:.0f})"


def hits(logs: Sequence[Log], steps: Sequence[int]) -> tuple[int, int]:
    pairs = list(zip(logs, steps, strict=True))
    return (
        sum(log.run.steps[step].agent == log.agent for log, step in pairs),
        sum(step == log.step for log, step in pairs),
    )


def baselines(logs: Sequence[Log]) -> dict[str, tuple[float, float]]:
    def always(index: int) -> tuple[int, int]:
        return hits(logs, [min(index, len(log.run.steps) - 1) for log in logs])

    longest = max(len(log.run.steps) for log in logs)
    best = max(range(longest), key=lambda index: always(index)[::-1])
    chance = [statistics.fmean(step.agent == log.agent for step in log.run.steps) for log in logs]
    return {
        "a random step": (sum(chance), sum(1 / len(log.run.steps) for log in logs)),
        "the first step": always(0),
        "the last step": always(longest),
        "the first reply to an instruction, else step 1": hits(logs, list(map(first_reply, logs))),
        f"always step {best}, the best in hindsight": always(best),
    }


def first_reply(log: Log) -> int:
    replies = (edge.target for edge in log.run.edges if edge.observed)
    return min(replies, default=min(1, len(log.run.steps) - 1))


def report(name: str, logs: Sequence[Log], methods: dict[str, list[Result]]) -> None:
    rows: dict[str, tuple[float, float]] = {}
    for method, results in methods.items():
        pairs = list(zip(logs, results, strict=True))
        rows[method] = (
            sum(result.agent == log.agent for log, result in pairs),
            sum(result.step == log.step for log, result in pairs),
        )
    print(f"\n{name}: {len(logs)} logs, percent right (95% interval)")
    print(f"  {'':<48}{'agent':<20}step")
    for label, (agents, steps) in (rows | baselines(logs)).items():
        print(f"  {label:<47}{rate(agents, len(logs)):<20}{rate(steps, len(logs))}")
    for method, results in methods.items():
        causes = sum(result.status == "attributed" for result in results)
        print(
            f"{method}: {causes} answers are causes, and "
            f"{sum(bool(result.gaps) for result in results)} have gaps\n"
            f"  a log: {statistics.fmean(result.questions for result in results):.1f} questions, "
            f"{statistics.fmean(result.characters for result in results):,.0f} characters, "
            f"{statistics.fmean(result.tokens_in for result in results):,.0f} tokens in, "
            f"{statistics.fmean(result.tokens_out for result in results):,.0f} out, "
            f"{statistics.fmean(result.seconds for result in results):.2f} s"
        )
    if len(methods) == 2:
        ours, plain = methods.values()
        text = sum(each.characters for each in ours) / sum(each.characters for each in plain)
        trios = list(zip(logs, ours, plain, strict=True))
        won = sum(a.step == log.step != b.step for log, a, b in trios)
        lost = sum(b.step == log.step != a.step for log, a, b in trios)
        print(f"Beside one prompt: {text:.2f} times its text, {won} steps won and {lost} lost")


def judge_for(spec: str | None, deadline: float) -> Judge | None:
    """A server of one's own may need the whole deadline for one answer."""
    if spec is None or not spec.startswith("openai:") or not os.environ.get("OPENAI_BASE_URL"):
        return judge_named(spec) if spec else None
    from openai import OpenAI

    from culpable_adapters.openai import OpenAIJudge

    client = OpenAI(api_key=os.environ.get("OPENAI_API_KEY") or "none", timeout=deadline)
    return OpenAIJudge(spec.removeprefix("openai:"), client)


def measure(options: argparse.Namespace) -> int:
    started = time.perf_counter()
    data = subsets(options.data, options.shortest)
    for name in ("CULPABLE_JUDGE", "CULPABLE_RECORD"):  # Only the options say what is measured.
        os.environ.pop(name, None)
    ours = plain = judge_for(options.judge, options.deadline)
    if folder := options.questions:
        ours, plain = FolderJudge(folder / "review"), FolderJudge(folder / "one-prompt")
    label = f"culpable, {options.judge or ('from files' if folder else 'no judge')}"
    methods = {label: (analysed, ours)}
    if plain:
        methods["one prompt"] = asked_once, plain
    store = options.results or (Path("who_and_when.jsonl") if options.judge else None)
    done, setting, outages = saved_results(store), setting_of(options), 0
    for name, logs in data.items():
        results: dict[str, list[Result]] = {method: [] for method in methods}
        for log, (method, (answer, judge)) in itertools.product(logs, methods.items()):
            key = f"{setting}:{method}:{log.run.id}"
            metered = judge and Metered(judge)
            result = done.get(key) or answer(log, key, metered, options.deadline)
            if store and key not in done:
                save(store, result)
            results[method].append(result)
            outages += is_outage(result)
            print(
                f"{log.name}, {method}: {result.agent!r} {result.step}, "
                f"labelled {log.agent!r} {log.step}{' (saved)' if key in done else ''}",
                *(result.gaps if judge else ()),
                sep="\n    gap: ",
                file=sys.stderr,
            )
        report(name, logs, results)
    print(f"\n{time.perf_counter() - started:.1f} s in all")
    if outages:
        why = f"Questions in {folder} await answers" if folder else "The judge was down"
        print(f"{why}, so {outages} results are not final. Run again.", file=sys.stderr)
    return 1 if outages else 0


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path, metavar="DATA")
    answered = parser.add_mutually_exclusive_group()
    answered.add_argument("--judge", metavar="SPEC", help="such as openai:gpt-4o or local")
    answered.add_argument(
        "--questions",
        type=Path,
        metavar="FOLDER",
        help="write each question to NAME.txt in here, and read its answer from NAME.json",
    )
    parser.add_argument(
        "--results",
        type=Path,
        metavar="FILE",
        help="where to save and resume from (with a judge: who_and_when.jsonl)",
    )
    parser.add_argument("--shortest", type=int, metavar="N", help="only N logs of each folder")
    parser.add_argument("--deadline", type=float, default=900.0, help="seconds a log (900)")
    options = parser.parse_args()
    if options.shortest is not None and options.shortest < 1:
        parser.error("--shortest must be 1 or more")
    logging.getLogger("culpable").setLevel(logging.ERROR)
    try:
        return measure(options)
    except (ValueError, OSError, ImportError) as error:
        print(f"who_and_when.py: {error}", file=sys.stderr)
        return 2


if __name__ == "__main__":
    sys.exit(main())
