"""What MCP tools give under LangChain, and arguments that a tool does not declare."""

import pytest
from langchain.agents import create_agent
from langchain_core.messages.content import create_text_block
from langchain_core.tools import StructuredTool, ToolException, tool
from pydantic import BaseModel, ConfigDict, Field
from tests.adapters.langchain.scripted import says

from culpable import Monitor, agent, verdict_of
from culpable_adapters.langgraph import watch

ASKED = {"messages": [("user", "Any seats?")]}
SCHEMA = {"type": "object", "properties": {"day": {"type": "string"}}}


def mcp_tool(*texts, structured=None, fails=False):
    def call(**arguments):
        if fails:
            raise ToolException
        artifact = structured and {"structured_content": structured}
        return [create_text_block(text) for text in texts], artifact

    return StructuredTool(
        name="seats",
        description="Counts seats.",
        args_schema=SCHEMA,
        func=call,
        response_format="content_and_artifact",
        handle_tool_error=lambda error: [create_text_block(text) for text in texts],
    )


def verdict_with(seats, /, arguments=None, **agents):
    graph = create_agent(says([("seats", arguments or {"day": "Monday"})], "Three."), [seats])
    return watch(graph, Monitor(agents=agents or None)).invoke(ASKED).verdict


def tool_step(verdict):
    (step,) = (each for each in verdict.run.steps if each.kind == "tool")
    return step


@pytest.mark.parametrize(
    ("seats", "content"),
    [
        (mcp_tool("Three seats."), "Three seats."),
        (mcp_tool('{"free": 3}'), {"free": 3}),
        (mcp_tool('{"seat": 1}', '{"seat": 2}'), [{"seat": 1}, {"seat": 2}]),
        (mcp_tool("Coach A.", "Coach B."), "Coach A.\nCoach B."),
        (mcp_tool("3", structured={"result": 3}), 3),
        (mcp_tool('{"seat": 1}', structured={"result": [{"seat": 1}]}), [{"seat": 1}]),
        (mcp_tool(structured={"result": []}), []),
    ],
)
def test_an_mcp_result_is_its_content(seats, content):
    assert tool_step(verdict_with(seats)).output == content


def test_an_mcp_result_is_held_to_its_contract():
    class Seats(BaseModel):
        free: int

    assert verdict_with(mcp_tool('{"free": 3}'), seats=agent(returns=Seats)).cause is None
    cause = verdict_with(mcp_tool('{"free": "some"}'), seats=agent(returns=Seats)).cause
    assert cause.problems[0].path == "free"


def test_an_mcp_error_is_its_text():
    step = tool_step(verdict_with(mcp_tool("The server is down.", fails=True)))
    assert step.error == "ToolException: The server is down."


def test_the_fresh_ids_of_an_mcp_result_hide_no_loop():
    graph = create_agent(says(*[[("seats", {"day": "Monday"})]] * 30), [mcp_tool("See the map.")])
    with pytest.raises(RecursionError) as caught:
        watch(graph).invoke(ASKED, {"recursion_limit": 14})
    assert verdict_of(caught.value).cause.category == "loop"


def test_a_decorated_tool_is_held_to_the_blocks_that_it_returns():
    @tool
    @agent
    def seats(day: str) -> list[dict]:
        """Counts seats."""
        return [{"type": "text", "text": "Three."}]

    assert verdict_with(seats).cause is None


class Day(BaseModel):
    day: str = "today"


class AnyArguments(Day):
    model_config = ConfigDict(extra="allow")


class Aliased(BaseModel):
    day: str = Field("today", alias="date")


@pytest.mark.parametrize(
    ("schema", "is_warned"),
    [
        (Day, True),
        (SCHEMA, True),
        (AnyArguments, False),
        (Aliased, False),
        (SCHEMA | {"additionalProperties": True}, False),
    ],
)
def test_an_argument_that_the_tool_does_not_declare_is_a_sign(schema, is_warned):
    seats = StructuredTool(name="seats", description="d", args_schema=schema, func=lambda **_: "3")
    warnings = verdict_with(seats, {"date": "Monday"}).warnings
    reason = "its model called seats with 'date', which the tool does not declare"
    assert [each.reason for each in warnings] == [reason] * is_warned
