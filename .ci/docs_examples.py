"""A Griffe extension that shows the `Example:` of each docstring as code in the API reference.

Griffe reads that section as Markdown, which would run its lines together as a paragraph.
"""

import re
from typing import Any

import griffe

EXAMPLE = re.compile(r"^Example:\n((?:    .*\n|\n)+)", re.MULTILINE)


class FenceExamples(griffe.Extension):
    def on_instance(self, *, obj: griffe.Object, **_: Any) -> None:
        if obj.docstring:
            obj.docstring.value = EXAMPLE.sub(fenced, obj.docstring.value + "\n").rstrip()


def fenced(section: re.Match[str]) -> str:
    code = section[1].rstrip()
    if "```" in code:
        return section[0]
    language = "pycon" if ">>>" in code else "python"
    return f"Example:\n    ```{language}\n{code}\n    ```\n\n"
