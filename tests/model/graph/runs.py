"""Runs written out by hand, for tests that need an exact shape."""

from culpable import Check, Edge, Run, Step


def run_of(steps, edges=(), **fields):
    """Each step is a name or a dict of fields. Each edge is a pair, observed, or an `Edge`."""
    steps = [{"agent": each} if isinstance(each, str) else each for each in steps]
    fields.setdefault("output_from", (len(steps) - 1,))
    return Run(
        id="run",
        steps=tuple(Step(index=index, **each) for index, each in enumerate(steps)),
        edges=tuple(e if isinstance(e, Edge) else Edge(source=e[0], target=e[1]) for e in edges),
        **fields,
    )


def chain(*steps):
    """The same steps, each after the last one that has its parent, unless it says otherwise."""
    latest, chained = {}, []
    for index, step in enumerate(steps):
        parent = step.get("parent")
        chained.append({"after": latest.get(parent, ())} | step)
        latest[parent] = (index,)
    return chained


def call(agent, input=None, output=None, **fields):
    """A call of a plain function. With an `error`, it raised."""
    ending = "raised" if "error" in fields else "returned"
    return {"agent": agent, "input": input, "output": output, "ending": ending} | fields


def node(agent, output=None, input=None, **fields):
    """A graph's node, which wrote the keys of its output."""
    return call(agent, input, output, writes=tuple(output or ())) | fields


def read(source, target, *fields):
    return Edge(source=source, target=target, fields=fields)


def failed(step, name="check", **fields):
    return Check.from_dict({"name": name, "status": "fail", "step": step} | fields)


def conversation(*turns, request="Which tram line is the oldest?"):
    """A group chat. A turn is (agent, text), or (agent, text, addressee) for an instruction."""
    steps, edges = [], []
    for index, (agent, text, *goto) in enumerate(turns):
        heard = steps[-1]["output"] if steps else request
        steps.append({"agent": agent, "input": heard, "output": text, "goto": tuple(goto)})
        if index:
            told = agent in steps[index - 1]["goto"]
            edges.append(Edge(source=index - 1, target=index, observed=told))
    return run_of(steps, edges, input=request, output=turns[-1][1])
