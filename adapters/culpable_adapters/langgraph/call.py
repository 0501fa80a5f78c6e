"""One call of a watched graph: a run of its own, or a part of the run that is under way."""

from abc import ABC, abstractmethod
from typing import Any

from culpable import Verdict
from culpable._adapt import LiveRun, begin
from culpable_adapters.langchain.pauses import Ending, data_in
from culpable_adapters.langgraph.settings import WatchSettings


class GraphCall(ABC):
    """One call of a watched graph. Call a method of `graph` with `config`, then `end` or `aend`.

    Only the first ending counts.
    """

    graph: Any
    verdict: Verdict | None = None

    def __init__(self, settings: WatchSettings, input: Any, config: Any) -> None:
        self.config = config
        self._settings = settings
        self._input = input

    def _begin_run(self, thread: object, tags: Any) -> LiveRun:
        settings = self._settings
        given = data_in(self._input)
        return begin(settings.monitor, settings.name, given, thread=thread, tags=tags or ())

    @abstractmethod
    def is_waiting(self) -> bool:
        """Whether the graph is interrupted, and nothing more will run before it is resumed."""

    @abstractmethod
    def _ending(self, error: BaseException | None) -> Ending | None:
        """How the run ended. `None` if the call is a part of another run, or has ended before."""

    def end(self, error: BaseException | None = None) -> None:
        if ending := self._ending(error):
            self.verdict = ending.verdict()

    async def aend(self, error: BaseException | None = None) -> None:
        if ending := self._ending(error):
            self.verdict = await ending.averdict()
