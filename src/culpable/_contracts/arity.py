"""The commonest mistake in `accepts`: a contract for one argument, on a function of several."""

from collections.abc import Sequence

from culpable._model import Check, Json, Problem, build


def misplaced(checks: Sequence[Check], name: str, given: Json, declared: object) -> Check | None:
    """Returns a gap that says how to mend the contract, if no call at all could keep it.

    `checks` are those of `accepts` on `given`, a mapping that holds each of the parameters.
    """
    problems = [problem for check in checks for problem in check.problems]
    # A parameter is missing too where a caller forgot it, which Python is about to report.
    if len(given) < 2 or not any(map(_is_about_the_whole, problems)):
        return None
    kind = getattr(declared, "__name__", "its type")
    nested = [key for key, item in given.items() if isinstance(item, dict | list)]
    first = next(iter(nested or given), "it")
    reason = (
        f"accepts describes one value, but {name} takes {', '.join(given)}, and with several "
        f"arguments it must describe the mapping of their names. Write a model with a field "
        f"`{first}: {kind}`, or annotate that parameter with a pydantic model and drop accepts=, "
        f"or list the other parameters in ignore=."
    )
    fields = {"name": "accepts", "method": "contract", "status": "error", "reason": reason}
    step = checks[0].consumer_step
    return build(Check, fields | {"step": step, "consumer": name, "consumer_step": step})


def _is_about_the_whole(problem: Problem) -> bool:
    if problem.path:
        return problem.missing and problem.path.isidentifier()
    return "its validator" not in problem.expected and "Properties" not in problem.expected
