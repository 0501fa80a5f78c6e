"""A LangChain chain whose classifier has drifted to a word that the router does not know.

    python examples/langchain_chain.py

The model is scripted, so this needs no key. Put any chat model in its place.
"""

from typing import Literal

from langchain_core.language_models import FakeListChatModel
from langchain_core.output_parsers import StrOutputParser
from langchain_core.prompts import ChatPromptTemplate

from culpable import HandoffViolation, Monitor, agent
from culpable_adapters.langchain import CallbackHandler

prompt = ChatPromptTemplate.from_template("Is this about billing or technical? {ticket}")
model = FakeListChatModel(responses=["refund_issue"])
triage = (prompt | model | StrOutputParser()).with_config(run_name="triage")


def route(category: str) -> str:
    return "Billing will be in touch." if category == "billing" else "Have you tried restarting?"


chain = triage | route
agents = {"route": agent(accepts=Literal["billing", "technical"])}
ticket = {"ticket": "I was charged twice."}


def main() -> None:
    handler = CallbackHandler(agents=agents)
    print(chain.invoke(ticket, {"callbacks": [handler]}))
    print(handler.verdict)

    strict = CallbackHandler(Monitor(strict=True), agents=agents)
    try:
        chain.invoke(ticket, {"callbacks": [strict]})
    except HandoffViolation as violation:
        print(f"In strict mode, route never runs. {violation}")


if __name__ == "__main__":
    main()
