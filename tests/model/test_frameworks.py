from enum import Enum

from langgraph.types import Command

from culpable import Monitor, agent

Node = Enum("Node", {"BILLING": "billing"}, type=str)


def test_a_goto_that_is_an_enum_names_its_node():
    route = agent(name="route")(lambda: Command(goto=Node.BILLING))
    assert Monitor().run(route).run.steps[0].goto == ("billing",)
