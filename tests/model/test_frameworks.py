from enum import Enum

import pytest
from langgraph.errors import ParentCommand
from langgraph.types import Command

from culpable import Monitor, agent

Node = Enum("Node", {"BILLING": "billing"}, type=str)


def test_a_goto_that_is_an_enum_names_its_node():
    @agent
    def hand_off():
        raise ParentCommand(Command(goto=Node.BILLING))

    with Monitor().start() as result, pytest.raises(ParentCommand):
        hand_off()
    assert result.run.steps[0].goto == ("billing",)
