#!/usr/bin/env python3
"""Runs the watched-against-bare tests on copies of LangGraph, each with a private detail changed.

With `--all`, every test runs on each copy. The installed LangGraph is left as it is.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import langgraph.graph

ROOT = Path(__file__).resolve().parents[1]
INSTALLED = Path(langgraph.graph.__file__).parents[1]
QUICK = "installed and (checkpoints or (planted and ainvoke))"

CHANGES = {
    "a class is renamed": (r"\bPregelScratchpad\b", "Notepad"),
    "a method of the loop is renamed": (r"\bafter_tick\b", "end_tick"),
    "a channel is renamed": ("branch:to:", "goes:to:"),
    "a config key is renamed": ("__pregel_resuming", "__pregel_continuing"),
    "a task's field is renamed": (r"\bproc\b", "work"),
    "the loop calls through another function": (
        r"scratchpad\.subgraph_counter\(\)",
        "(lambda count: count())(scratchpad.subgraph_counter)",
    ),
    "a method takes its argument by name": (r"(self\._defaults\(\s+)config,", r"\1config=config,"),
    "a router's method is renamed": (r"\b_(a?)route\b", r"_\1follow"),
}


def copy_with(old: str, new: str, folder: Path) -> int:
    """Copies LangGraph into `folder`, and returns how many places were changed."""
    changes = 0
    for path in Path(shutil.copytree(INSTALLED, folder / "langgraph")).rglob("*.py"):
        text, count = re.subn(old, new, path.read_text(encoding="utf-8"))
        if count:
            path.write_text(text, encoding="utf-8")
            changes += count
    return changes


def passes(name: str) -> bool:
    with tempfile.TemporaryDirectory() as folder:
        if not copy_with(*CHANGES[name], Path(folder)):
            print(f"{name}: this change no longer fits LangGraph; write another")
            return False
        path = os.pathsep.join(filter(None, (folder, os.environ.get("PYTHONPATH"))))
        tests = "installed" if "--all" in sys.argv else QUICK
        command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "-k", tests]
        done = subprocess.run(
            [*command, "tests/adapters/langgraph/test_features.py"],
            cwd=ROOT,
            env=os.environ | {"PYTHONPATH": path, "CHANGED_LANGGRAPH": folder},
            capture_output=True,
            text=True,
        )
    output = done.stdout + done.stderr if done.returncode else done.stdout.splitlines()[-1]
    print(f"{name}: {output}", flush=True)
    return done.returncode == 0


if __name__ == "__main__":
    with ThreadPoolExecutor(2) as pool:
        sys.exit(not all(list(pool.map(passes, CHANGES))))
