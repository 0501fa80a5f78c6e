"""A refund desk whose retriever ranks a stale page first."""

from collections import Counter

from culpable import agent

STALE = {"title": "2019 terms", "days": 90}
CURRENT = {"title": "Refund policy", "days": 30}


def says_30_days(run):
    return "30 days" in str(run.output)


def ranks_current_first(step):
    return step.output[0] == CURRENT


def desk(**specs):
    """The pipeline, and how often each agent has really run."""
    calls = Counter()

    def step(function):
        def counted(value):
            calls[function.__name__] += 1
            return function(value)

        return agent(name=function.__name__, **specs.get(function.__name__, {}))(counted)

    @step
    def classify(ticket):
        return {"topic": "refund", "ticket": ticket}

    @step
    def analytics(ticket):
        return {"words": -1}

    @step
    def retrieve(request):
        return [STALE, CURRENT]

    @step
    def draft(brief):
        return f"You have {brief['pages'][0]['days']} days."

    @step
    def sign(text):
        return f"{text} Kind regards."

    def support(ticket):
        request = classify(ticket)
        analytics(ticket)
        return sign(draft({"pages": retrieve(request), "ticket": ticket}))

    return support, calls


def gaps_of(verdict):
    return " | ".join(map(str, verdict.gaps))
