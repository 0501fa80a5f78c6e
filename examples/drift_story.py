"""From healthy traffic, through a drift and its regression case, to the fix.

    python examples/drift_story.py [FOLDER]

It needs pytest, and leaves its runs, case and report in FOLDER if one is given. The application is
`drifted_word.py`, where a new triage says `refund_issue` and the router still expects `billing`.
"""

import logging
import os
import random
import subprocess
import sys
import tempfile
from pathlib import Path

from drifted_word import refunds_are_answered, support_desk

from culpable import Monitor

TICKETS = [
    "I was charged twice for order {}. Please refund one payment.",
    "Order {} never came, so I want a refund.",
    "The app crashes when I open order {}.",
    "I cannot log in since update {}.",
]

CONFTEST = """\
import pytest
from drifted_word import refunds_are_answered, support_desk

from culpable import Monitor


@pytest.fixture
def culpable_pipeline():
    return support_desk({word!r})


@pytest.fixture
def culpable_monitor():
    return Monitor(outcome=refunds_are_answered, replayable=True)
"""


def serve(folder: Path, word: str, seed: int) -> None:
    monitor, dice = Monitor(outcome=refunds_are_answered, record=folder), random.Random(seed)
    support = support_desk(word)
    for _ in range(200):
        monitor.run(support, dice.choice(TICKETS).format(dice.randrange(1000, 9999)))


def shell(folder: Path, command: str, expect: int) -> None:
    print(f"\n$ {command}", flush=True)
    path = os.pathsep.join([str(Path(__file__).resolve().parent), *sys.path])
    env = os.environ | {"PYTHONPATH": path, "PYTHONDONTWRITEBYTECODE": "1"}
    status = subprocess.call([sys.executable, "-m", *command.split()], cwd=folder, env=env)
    if status != expect:
        raise SystemExit(f"{command} gave {status}, not {expect}")


def tell(folder: Path) -> None:
    print("Last week's traffic was healthy. Then triage was swapped.")
    serve(folder / "before", "billing", seed=1)
    serve(folder / "after", "refund_issue", seed=2)
    shell(folder, "culpable score before", expect=0)
    shell(folder, "culpable score after --baseline before", expect=1)
    shell(folder, "culpable report after --baseline before -o report.html", expect=0)
    shell(folder, "culpable freeze after -o cases", expect=0)
    for word, expect, news in (("refund_issue", 1, "As it is"), ("billing", 0, "With the fix")):
        print(f"\n{news}, triage says {word!r}.")
        (folder / "cases" / "conftest.py").write_text(CONFTEST.format(word=word))
        shell(folder, "pytest -q --no-header --rootdir cases -p no:cacheprovider cases", expect)


if __name__ == "__main__":
    logging.getLogger("culpable").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as scratch:
        tell(Path(sys.argv[1] if sys.argv[1:] else scratch))
