"""The module and the records that came with 0.2. `surface_0_2.txt` may only gain lines."""

from pathlib import Path

from tests.promises.test_surface import described

from culpable._model.verification import Verification, VerifiedCause, VerifiedRun
from culpable_adapters import otel


def test_the_processor_and_the_results_of_verify_are_those_on_record():
    things = {f"{otel.__name__}.{name}": getattr(otel, name) for name in otel.__all__}
    things |= {record.__name__: record for record in (Verification, VerifiedCause, VerifiedRun)}
    offered = {line for name, thing in things.items() for line in described(name, thing)}
    assert offered == set(Path(__file__).with_name("surface_0_2.txt").read_text().splitlines())
