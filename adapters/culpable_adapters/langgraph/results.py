"""What a watched graph returns: its output, with the verdict as an attribute."""

from typing import Any

from culpable import Run, Verdict


class _EqualToBase(type):
    """A metaclass whose classes equal their builtin base, so `yaml.safe_dump` accepts them."""

    def __eq__(cls, other: object) -> bool:
        return other is cls or other is cls.__base__

    def __hash__(cls) -> int:
        return hash(cls.__base__)


class State(dict[str, Any], metaclass=_EqualToBase):
    """A graph's result. The verdict is no key, so it is never saved, sent or compared."""

    verdict: Verdict
    run: Run

    def __reduce_ex__(self, _protocol: Any) -> Any:
        return dict, (), None, None, iter(self.items())


class Items(list[Any], metaclass=_EqualToBase):
    """A graph's result where that is a list."""

    verdict: Verdict
    run: Run

    def __reduce_ex__(self, _protocol: Any) -> Any:
        return list, (), None, iter(self)


def with_verdict(output: Any, verdict: Verdict | None) -> Any:
    """A graph's output with `verdict` and `run` attributes, if its type can take them."""
    kind = type(output)
    if verdict is None or not (kind is dict or kind is list or kind.__name__ == "GraphOutput"):
        return output
    if kind is dict:
        output = State(output)
    elif kind is list:
        output = Items(output)
    vars(output).update(verdict=verdict, run=verdict.run)
    return output
