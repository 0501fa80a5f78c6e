"""Each public function and class has an example in its docstring, and the example runs."""

import ast
import asyncio
import doctest
import inspect
import json
import pkgutil
import re
import shutil
import textwrap
from pathlib import Path
from typing import TypedDict

import pytest

import culpable
from culpable import Monitor, agent
from culpable.testing import ScriptedJudge

REFERENCE = (Path(__file__).parents[1] / "docs/api.md").read_text(encoding="utf-8")
NAMES = re.findall(r"^::: (\S+)", REFERENCE, re.MULTILINE)
EXAMPLE = re.compile(r"^Example:\n((?:    .*\n|\n)+)", re.MULTILINE)

# These would reach a server, download a model or set the global tracer provider.
ONLY_COMPILED = ("LangChainJudge", "LocalJudge", "OpenAIJudge", "VerdictProcessor", "wrap")


def finds_a_page(step):
    return bool(step.output)


@agent(checks=[finds_a_page])
def retrieve(question):
    return ["Refunds within 30 days."]


@agent(name="retrieve", checks=[finds_a_page])
def retrieve_before_the_fix(question):
    return []


@agent
def draft(pages):
    return " ".join(pages) or "We have no policy."


@agent
def shorten(text):
    return text[:80]


@agent
def refunds(text):
    return f"Dear customer: {text}"


def support(question):
    return refunds(shorten(draft(retrieve(question))))


def application():
    """The names and files that the examples take for granted, with one run that went wrong."""
    monitor = Monitor(record="runs", replayable=True)
    question = "How long do I have?"
    with monitor.start("support", question) as result:
        refunds(shorten(draft(retrieve_before_the_fix(question))))
    card = culpable.score("runs")
    shutil.copytree("runs", "today")
    shutil.copytree("runs", "last-week")
    Path("baseline.json").write_text(json.dumps(card.to_dict()))
    Path("trace.json").write_text(json.dumps(result.run.to_dict()))

    names = {name: getattr(culpable, name) for name in culpable.__all__}
    return names | {
        "Path": Path,
        "card": card,
        "chat_id": "chat-7",
        "draft": draft,
        "json": json,
        "judge": ScriptedJudge(review={}),
        "monitor": monitor,
        "question": question,
        "result": result,
        "retrieve": retrieve,
        "run": result.run,
        "run_id": result.run_id,
        "send": print,
        "support": support,
        "ticket": question,
    }


def framework_names(module):
    """What the examples of an adapter take for granted."""
    if module == "culpable_adapters.langgraph":
        from langgraph.graph import START, StateGraph

        from culpable_adapters.langgraph import mismatches, watch

        builder = StateGraph(TypedDict("State", {"ticket": str, "reply": str}))
        builder.add_node("answer", lambda state: {"reply": "No."}).add_edge(START, "answer")
        graph = builder.compile()
        names = {"builder": builder, "graph": graph, "app": watch(graph)}
        return names | {"mismatches": mismatches, "watch": watch}
    if module == "culpable_adapters.langchain":
        from langchain_core.runnables import RunnableLambda

        return {"chain": RunnableLambda(support)}
    if module == "culpable_adapters.openai_agents":
        from agents import Agent, set_tracing_disabled
        from agents.testing import ScriptedModel, assistant_message

        set_tracing_disabled(True)
        return {"billing": Agent("billing", model=ScriptedModel([[assistant_message("No.")]]))}
    return {}


def examples_of(thing):
    """The example in the docstring of a function or a class, and those of the class's methods."""
    documented = [thing]
    if inspect.isclass(thing):
        documented += [getattr(thing, key) for key in vars(thing) if not key.startswith("_")]
    for each in documented:
        if each is thing or inspect.isroutine(each):
            for example in EXAMPLE.findall(inspect.cleandoc(each.__doc__ or "") + "\n"):
                yield textwrap.dedent(example)


def run_example(example, name, names):
    if example.startswith(">>>"):
        session = doctest.DocTestParser().get_doctest(example, names, name, None, None)
        assert doctest.DocTestRunner().run(session).failed == 0
        return
    code = compile(example, name, "exec", flags=ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
    if name.endswith(ONLY_COMPILED):
        return
    awaitable = eval(code, names)
    if awaitable is not None:
        asyncio.run(awaitable)


@pytest.mark.parametrize("name", NAMES)
def test_the_examples_in_the_api_reference_run(name, tmp_path, monkeypatch):
    module, _, short_name = name.rpartition(".")
    pytest.importorskip(module, exc_type=ImportError)
    thing = pkgutil.resolve_name(name)
    if "._" not in name and not inspect.ismodule(thing):
        assert "Example:" in thing.__doc__

    for number, example in enumerate(examples_of(thing)):
        folder = tmp_path / str(number)
        folder.mkdir()
        monkeypatch.chdir(folder)
        run_example(example, name, application() | framework_names(module) | {short_name: thing})
