"""Plays chats through contenders, each in a process of its own, and takes their CPU time.

Tracers patch libraries for the whole process, and culpable remembers text that it has seen. In one
process, a contender would pay for another's patches, or gain from a chat that another played.
"""

import asyncio
import cProfile
import gc
import inspect
import logging
import multiprocessing
import time
import uuid
from collections.abc import Awaitable, Callable
from contextlib import nullcontext
from multiprocessing.connection import Connection
from pathlib import Path

from chats.contenders import Contender
from chats.script import Chat, Turn


class Player:
    """A process that builds one contender, and plays the chats that it is sent.

    Args:
        build: Makes the contender, in the new process.
        warm_up: Chats to play first, untimed, so that imports and the like are done.
        profile: A file for a profile of the timed turns.
    """

    def __init__(
        self, build: Callable[[], Contender], warm_up: list[Chat], profile: Path | None = None
    ) -> None:
        context = multiprocessing.get_context("fork")
        self._pipe, other_end = context.Pipe()
        self._process = context.Process(target=_serve, args=(other_end, build, warm_up, profile))
        self._process.start()
        other_end.close()
        self._pipe.recv()

    def play(self, chat: Chat, untimed_turns: int = 0) -> float:
        """The CPU seconds that a chat takes on a new thread, exports included."""
        self._pipe.send((chat, untimed_turns))
        return self._pipe.recv()

    def __enter__(self) -> "Player":
        return self

    def __exit__(self, *_: object) -> None:
        self._process.terminate()
        self._process.join()


def _serve(
    pipe: Connection, build: Callable[[], Contender], warm_up: list[Chat], path: Path | None
) -> None:
    contender, loop, profile = build(), asyncio.Runner(), cProfile.Profile()
    logging.getLogger("culpable").setLevel(contender.log_level)

    def play(say: Callable, turns: list[Turn]) -> None:
        for turn in turns:
            reply = say(turn.said)
            if inspect.isawaitable(reply):
                reply = loop.run(_awaited(reply))
            if reply != turn.reply:
                raise RuntimeError(f"The reply was {reply!r}, not {turn.reply!r}")
        recorded = contender.flush()
        if recorded is not None and recorded < len(turns):
            raise RuntimeError(f"{len(turns)} turns left only {recorded} records")

    for chat in warm_up:
        play(contender.open(chat, uuid.uuid4().hex), chat.turns)
    gc.collect()
    gc.freeze()  # A full collection of the libraries' objects would fall on one turn by chance.
    pipe.send(None)
    while True:
        chat, untimed_turns = pipe.recv()
        say = contender.open(chat, uuid.uuid4().hex)
        play(say, chat.turns[:untimed_turns])
        start = time.process_time()
        with profile if path else nullcontext():
            play(say, chat.turns[untimed_turns:])
        seconds = time.process_time() - start
        if path:
            profile.dump_stats(path)
        pipe.send(seconds)


async def _awaited(reply: Awaitable[str]) -> str:
    return await reply
