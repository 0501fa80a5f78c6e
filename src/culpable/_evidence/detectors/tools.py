"""Detectors of what went wrong in a tool."""

from collections.abc import Iterator

from culpable._evidence.detectors.scan import Finding, Scan
from culpable._values.tool_errors import returned_error


def returned_errors(scan: Scan) -> Iterator[Finding]:
    for step in scan.tools:
        if error := returned_error(step):
            yield Finding(step.index, f"returned an error: {error}")
