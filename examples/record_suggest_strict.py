"""The road from no checks to strict mode. Plain functions, no extras.

    python examples/record_suggest_strict.py

A support desk with no contract and no check serves 100 tickets. Then its triage is changed to say
`refund_issue`, which the router has never heard of.
"""

import random
import runpy
import subprocess
import sys
import tempfile
from pathlib import Path

from culpable import HandoffViolation, Monitor, agent

COMPLAINTS = (
    "I was charged twice. Please refund one payment.",
    "My invoice shows the wrong address.",
    "The app closes as soon as I open it.",
    "I cannot sign in since the update.",
)


@agent
def route(ticket: dict) -> str:
    return "billing" if ticket["category"] == "billing" else "technical"


@agent
def billing(text: str) -> str:
    return "We will put your account right today."


@agent
def technical(text: str) -> str:
    return "Please clear your browser's cache and try again."


def support_desk(word_for_money: str):
    @agent
    def triage(request: dict) -> dict:
        about_money = any(word in request["text"] for word in ("charged", "refund", "invoice"))
        return request | {"category": word_for_money if about_money else "technical"}

    def support(request: dict) -> str:
        ticket = triage(request)
        specialist = billing if route(ticket) == "billing" else technical
        return specialist(ticket["text"])

    return support


def main(folder: Path) -> None:
    healthy, drifted = support_desk("billing"), support_desk("refund_issue")
    request = {"id": "T-2000", "text": COMPLAINTS[0]}

    print("1. Record 100 runs.")
    monitor, dice = Monitor(record=folder / "runs"), random.Random(0)
    for number in range(100):
        monitor.run(healthy, {"id": f"T-{1000 + number}", "text": dice.choice(COMPLAINTS)})

    print("\n2. With those as the baseline, the changed triage gets a warning at once.")
    monitor = Monitor(baseline=folder / "runs", record=folder / "later")
    result = monitor.run(drifted, request)
    print(result.verdict)

    print("\n3. After a thumbs-down, it is the cause.")
    print(monitor.feedback(result.run.id, rating=0))

    print("\n4. culpable suggest runs > contracts.py")
    command = [sys.executable, "-m", "culpable", "suggest", folder / "runs"]
    (module := folder / "contracts.py").write_bytes(subprocess.check_output(command))
    print(module.read_text(encoding="utf-8"))

    print("5. With those contracts, strict mode stops the run before anyone gets a wrong reply.")
    monitor = Monitor(agents=runpy.run_path(str(module))["agents"], strict=True)
    print(f"healthy: {monitor.run(healthy, request).verdict.status}")
    try:
        monitor.run(drifted, request)
    except HandoffViolation as violation:
        print(f"stopped: {violation}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
