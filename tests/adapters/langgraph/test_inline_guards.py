"""A guard holds though nothing but the watched graph refers to it, and it is the only one."""

import subprocess
import sys
from pathlib import Path

import pytest

PROGRAM = """
import gc, sys
from langchain.agents import create_agent
from langchain_core.tools import tool
from tests.adapters.langchain.scripted import says
from culpable import Monitor, agent
from culpable_adapters.langgraph import watch

@tool
def refund(days: int) -> str:
    "Pays money back."
    return "paid"

graph = create_agent(says([("refund", {"days": 44})], "That is all."), [refund])
monitor = Monitor(enabled=sys.argv[1] == "on")
app = watch(graph, monitor, agents={"refund": agent(requires=[lambda step: False])})
gc.collect()
print(app.invoke({"messages": [("user", "Refund my order.")]})["messages"][2].content)
"""


@pytest.mark.parametrize("monitor", ["on", "off"])
def test_a_guard_that_is_written_inside_the_call_of_watch_holds(monitor):
    command = [sys.executable, "-c", PROGRAM, monitor]
    root = Path(__file__).parents[3]
    done = subprocess.run(command, capture_output=True, text=True, check=True, cwd=root)
    assert done.stdout.startswith("refund was blocked")
