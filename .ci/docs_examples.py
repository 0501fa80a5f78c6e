"""Griffe extensions that lay out the docstrings' `Example:` and `Args:` for the API reference."""

import re
from typing import Any

import griffe

EXAMPLE = re.compile(r"^Example:\n((?:    .*\n|\n)+)", re.MULTILINE)
ARGS = re.compile(r"^Args:\n((?:    .*\n)+)", re.MULTILINE)
ARGUMENT = re.compile(r"^    (\w+): (.*\n(?:        .*\n)*)", re.MULTILINE)


class DescribeFields(griffe.Extension):
    """Moves a dataclass's `Args:` to its fields, which would otherwise be listed with no text."""

    def on_class_members(self, *, cls: griffe.Class, **_: Any) -> None:
        if "dataclass" not in cls.labels or not cls.docstring:
            return
        text = cls.docstring.value + "\n"
        for section in ARGS.findall(text):
            for name, description in ARGUMENT.findall(section):
                field = cls.members[name]
                field.docstring = griffe.Docstring(" ".join(description.split()), parent=field)
        cls.docstring.value = ARGS.sub("", text).rstrip()


class FenceExamples(griffe.Extension):
    """Shows each `Example:` as code. Read as Markdown, its lines would run together."""

    def on_instance(self, *, obj: griffe.Object, **_: Any) -> None:
        if obj.docstring:
            obj.docstring.value = EXAMPLE.sub(fenced, obj.docstring.value + "\n").rstrip()


def fenced(section: re.Match[str]) -> str:
    code = section[1].rstrip()
    if "```" in code:
        return section[0]
    language = "pycon" if ">>>" in code else "python"
    return f"Example:\n    ```{language}\n{code}\n    ```\n\n"
