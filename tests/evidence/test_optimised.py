"""`python -O` removes asserts. A check or a guard that relied on one must not pass for that."""

import subprocess
import sys

PROGRAM = """
import functools
from culpable import HandoffViolation, Monitor, agent

def of_the_step(step):
    assert step.input <= 500
    return True

def of_the_run(step, run):
    assert step.input <= 500
    return True

def with_a_cap(step, cap):
    assert step.input <= cap
    return True

class Rule:
    def __call__(self, step):
        assert step.input <= 500
        return True

def raising(step):
    if step.input > 7000:
        raise AssertionError("it is too much")
    return True

partial = functools.partial(with_a_cap, cap=500)
for rule in (of_the_step, of_the_run, partial, Rule(), raising, lambda step: True):
    try:
        print(Monitor().run(agent(name="pay", requires=[rule])(lambda amount: "paid"), 6600).output)
    except HandoffViolation as violation:
        print("blocked", "python -O" in str(violation))
for rule in (of_the_step, raising):
    pay = agent(name="pay", checks=[rule])(lambda amount: "paid")
    print(Monitor().run(pay, 6600).verdict.status)
"""


def test_a_function_that_has_lost_its_asserts_gives_no_answer(tmp_path):
    (tmp_path / "shop.py").write_text(PROGRAM)
    command = [sys.executable, "-O", tmp_path / "shop.py"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert done.stdout.splitlines() == [
        *["blocked True"] * 4,
        "paid",
        "paid",
        "unchecked",
        "passed",
    ]
    assert "a guard gave no answer, so it blocked a step" in done.stderr
