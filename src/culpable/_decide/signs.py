"""What becomes of signs: warnings, or in a bad run that nothing else explains, the cause."""

from collections.abc import Sequence

from culpable._decide.nominees import Nominee, ordered
from culpable._graph.order import Order
from culpable._model import Check, Run
from culpable._model.methods import SLIP, finished_review, traits_of


def without_signs(nominees: Sequence[Nominee]) -> list[Nominee]:
    """The nominees that accuse. An error that was set aside stays, to be listed as a bystander."""
    return [n for n in nominees if not n.is_sign or (n.excuse and traits_of(n.check).is_error)]


def standing_signs(nominees: Sequence[Nominee], run: Run, order: Order) -> list[Nominee]:
    """The signs that could have reached the result, earliest first, and one for each step."""
    return ordered([each for each in nominees if each.is_sign and not each.excuse], run, order)


def first_lead(signs: Sequence[Nominee], checks: Sequence[Check]) -> Nominee | None:
    """The earliest sign in a step that a judge has not examined and cleared.

    A tool that said no on purpose did its job, however little the user likes that.
    """
    if finished_review(checks):
        return None  # The judge was shown the signs, and found no harm in them.
    signs = [each for each in signs if traits_of(each.check) is not SLIP]
    cleared = {c.step for c in checks if c.method == "trajectory" and c.status == "pass"}
    leads = (each for each in signs if each.check.category != "tool_refusal")
    return next((each for each in leads if each.check.step not in cleared), None)
