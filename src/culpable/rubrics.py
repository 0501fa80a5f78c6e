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
"""Holds a step to the prompt of its own model, so it fits any agent that calls one.

It is stricter and dearer than the review: it asks one question for each conversation that a step
had, and fails a slip of form too. The model's calls must be recorded, as every adapter does. A step
that called no model is not asked about, and a run in which none did has a gap.
"""

PLANNER = (
    "The plan covers everything that the request asks for, respects each stated constraint, and "
    "puts its steps in an order that can work."
)
"""For an agent that writes a plan."""

ROUTER = "The request is sent to the destination that fits it best among those on offer."
"""For a step that chooses where a request goes."""

RETRIEVER = (
    "The results are about what was asked, and no outdated or off-topic result is ranked above a "
    "current and relevant one."
)
"""For an agent that searches."""

WRITER = (
    "The text answers the request, and every fact, number and date in it is supported by the "
    "input or by a tool's result."
)
"""For an agent that writes the answer."""

REVIEWER = (
    "The review approves the work only if the work agrees with the rules and facts in the input, "
    "and rejects it only for a real fault."
)
"""For an agent that approves or rejects another's work."""

SUMMARISER = (
    "The summary keeps every decision, number, deadline and condition that a reader needs in "
    "order to act, and adds nothing that the source does not say."
)
"""For an agent that shortens a text."""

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
