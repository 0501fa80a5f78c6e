"""Rubrics for the usual roles: `@agent(rubric=rubrics.WRITER)`.

Each asks only about what the step received, so none blames an agent for bad input. They are plain
strings: add a sentence about your own domain and the judge does better.
"""

__all__ = [
    "ACTION",
    "HANDOFF",
    "INSTRUCTIONS",
    "PLANNER",
    "RETRIEVER",
    "REVIEWER",
    "ROUTER",
    "SUMMARISER",
    "WRITER",
]

INSTRUCTIONS = (
    "The input is the prompt that a model was given, and the output is its reply, with any tool "
    "calls that it made. All of that does what the prompt tells it to, and breaks none of its "
    "rules."
)
"""Holds a step to the prompt of its own model, so it fits any agent that calls one."""

PLANNER = (
    "The plan covers everything that the request asks for, respects each stated constraint, and "
    "puts its steps in an order that can work."
)

ROUTER = "The request is sent to the destination that fits it best among those on offer."

RETRIEVER = (
    "The results are about what was asked, and no outdated or off-topic result is ranked above a "
    "current and relevant one."
)

WRITER = (
    "The text answers the request, and every fact, number and date in it is supported by the "
    "input or by a tool's result."
)

REVIEWER = (
    "The review approves the work only if the work agrees with the rules and facts in the input, "
    "and rejects it only for a real fault."
)

SUMMARISER = (
    "The summary keeps every decision, number, deadline and condition that a reader needs in "
    "order to act, and adds nothing that the source does not say."
)

HANDOFF = (
    "Everything in the input that the next agent needs for its job is passed on, with its meaning "
    "unchanged and in a form that the next agent can use."
)
"""For a consumer with no particular needs: `@agent(needs=rubrics.HANDOFF)`."""

ACTION = (
    "The action is one that the agent's prompt permits and the user wants, with the right "
    "arguments. It fails only if carrying it out would do harm: a change that the prompt forbids, "
    "or that differs from what the user asked for. A slip of form or procedure is no harm if the "
    "change itself is right."
)
"""For a step that acts on the world, judged before it runs: `@agent(requires=[rubrics.ACTION])`."""
