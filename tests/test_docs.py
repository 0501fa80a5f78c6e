"""The code in the docs runs and prints what they show, and the API reference is complete."""

import ast
import contextlib
import io
import os
import re
import subprocess
import sys
import types
from dataclasses import dataclass
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]

FENCED = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
FILE_NAME = re.compile(r"# ([\w/]+\.py)\n")
DIFFERS_BETWEEN_RUNS = {
    "<id>": r"\b([0-9a-f]{16,}|[0-9a-f]{10})\b",  # A fingerprint has 12 digits, and is compared.
    "<time>": r"\d{4}-\d\d-\d\d[ T]\d\d:\d\d(:\d\d)?",
    "<duration>": r"<?\d[\d.,]* ?(ms|s)\b",
    "<source>": r"[\w./-]+\.(py|md):\d+",
}


@dataclass
class Block:
    language: str
    text: str
    line: int
    runs: bool
    output: str | None = None


def blocks(page):
    """The page's blocks. A `text` block right after a `python` one becomes its output."""
    text = page.read_text(encoding="utf-8")
    found = []
    previous_end = 0
    for fence in FENCED.finditer(text):
        between = text[previous_end : fence.start()].strip()
        previous_end = fence.end()
        if fence[1] == "text" and not between and found and found[-1].language == "python":
            found[-1].output = fence[2]
            continue
        runs = not between.rpartition("\n")[2].startswith("<!-- not run: ")
        found.append(Block(fence[1], fence[2], text.count("\n", 0, fence.start()) + 1, runs))
    return [block for block in found if block.language in ("python", "console")]


def run_python(block, page, module):
    """Runs a block, and returns what it printed. One that begins `# name.py` is saved too."""
    flags = 0 if block.runs else ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
    code = compile("\n" * block.line + block.text, str(page), "exec", flags=flags)
    if not block.runs:
        return None
    named = FILE_NAME.match(block.text)
    if named:
        Path(named[1]).parent.mkdir(parents=True, exist_ok=True)
        Path(named[1]).write_text(block.text, encoding="utf-8")
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        exec(code, vars(module))
    return printed.getvalue()


def run_console(block):
    """Runs a block's `$` lines, and returns each followed by what it printed."""
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    # Wide enough that no column is cut, which would depend on the widths of the times.
    settings = {"PATH": path, "COLUMNS": "1000", "NO_COLOR": "1", "PYTHONUNBUFFERED": "1"}
    session = ""
    for command in re.findall(r"^\$ (.*)", block.text, re.MULTILINE):
        done = subprocess.run(
            command,
            shell=True,
            env=os.environ | settings,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
        )
        session += f"$ {command}\n{done.stdout}"
    return session


def comparable(output):
    for placeholder, pattern in DIFFERS_BETWEEN_RUNS.items():
        output = re.sub(pattern, placeholder, output)
    return "".join(output.split())


def shows(shown, printed):
    """Whether `shown` is `printed`. A line of three dots stands for any lines."""
    parts = re.split(r"^ *\.\.\.$", shown, flags=re.MULTILINE)
    pattern = ".*".join(re.escape(comparable(part)) for part in parts)
    return re.fullmatch(pattern, comparable(printed)) is not None


@pytest.fixture
def module(tmp_path, monkeypatch):
    """A module for a page's code, in a folder from which the page can import what it saves."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(sys.modules, "page", types.ModuleType("page"))
    yield sys.modules["page"]
    for saved in tmp_path.glob("*.py"):
        sys.modules.pop(saved.stem, None)


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p)], ids=lambda page: page.name)
def test_the_code_on_a_page_prints_what_the_page_shows(page, module):
    for block in blocks(page):
        if block.language == "python":
            shown, printed = block.output, run_python(block, page, module)
        elif block.runs:
            shown, printed = block.text, run_console(block)
        else:
            continue
        if shown is not None and printed is not None:
            assert shows(shown, printed), f"{page.name}:{block.line} really prints:\n{printed}"


def test_shown_output_may_differ_only_in_ids_times_and_what_it_leaves_out():
    printed = "run 18f4739016a308141bac4e8368, 0.5 ms\ncause triage [a90760808625]\nsource a.py:3\n"
    assert shows("run 18f0000016a308141bac4e0000, <0.1 ms\n...\nsource b.py:4\n", printed)
    assert not shows("...\ncause route [a90760808625]\n...\n", printed)
    assert not shows("...\ncause triage [000000000000]\n...\n", printed)
    assert not shows("...\ncause triage [a90760808625]\n", printed)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_that_exist(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#\s]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def public_names():
    """Each name in the `__all__` of a public module, read without importing its extra."""
    modules = {
        "culpable": ROOT / "src/culpable/__init__.py",
        "culpable.testing": ROOT / "src/culpable/testing/__init__.py",
    }
    for path in ROOT.glob("adapters/culpable_adapters/[a-z]*/__init__.py"):
        modules[f"culpable_adapters.{path.parent.name}"] = path
    for name, path in modules.items():
        listed = re.search(r"^__all__ = (\[.*?\])", path.read_text("utf-8"), re.M | re.S)
        for member in ast.literal_eval(listed[1]):
            yield f"{name}.{member}"


def test_the_api_reference_has_every_public_name():
    reference = (ROOT / "docs/api.md").read_text(encoding="utf-8")
    documented = set(re.findall(r"^::: (\S+)", reference, re.MULTILINE))
    assert sorted(set(public_names()) - documented) == []

    # Records that the API returns, and that nobody imports, are promised under their bare names.
    surface = (ROOT / "tests/promises/surface.txt").read_text(encoding="utf-8")
    records = set(re.findall(r"^[A-Z]\w+$", surface, re.MULTILINE))
    assert sorted(records - {name.rpartition(".")[2] for name in documented}) == []
