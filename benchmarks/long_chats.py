"""How a chat's cost grows with its turns, and how long it keeps the event loop waiting.

    python benchmarks/long_chats.py

The chat has a secret in its state, a tool that now and then fails, and a store. A bad one fails its
outcome check. Each cost is what the run takes beyond the same chat with the monitor switched off.
"""

import asyncio
import gc
import logging
import statistics
import tempfile
import time
import tracemalloc
from pathlib import Path

from culpable import Monitor, agent

TURNS = (50, 500)
ROUNDS = 3
WORDS = "lorem ipsum " * 40


@agent
async def talk(state):
    await asyncio.sleep(0)
    return {"role": "assistant", "content": f"Turn {len(state['messages'])}. {WORDS}"}


@agent(role="tool")
def look_up(turn):
    return "Error: try again" if turn % 10 == 5 else f"Page {turn}."


async def chat(turns):
    state = {"api_key": "sk-example-0123456789", "messages": []}
    for turn in range(turns):
        look_up(turn)
        state["messages"].append(await talk(state))
    return state["messages"][-1]


def play(turns, is_good, enabled=True):
    """The CPU seconds that a run takes, and the bytes that it stores."""
    with tempfile.TemporaryDirectory() as folder:
        monitor = Monitor(outcome=lambda run: is_good, record=folder, enabled=enabled)
        start = time.process_time()
        asyncio.run(monitor.arun(chat, turns))
        seconds = time.process_time() - start
        return seconds, sum(path.stat().st_size for path in Path(folder).iterdir())


def peak(*how):
    gc.collect()
    tracemalloc.start()
    play(*how)
    _, most = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return most


def costs(turns, is_good):
    ours, bare = (
        statistics.median(play(turns, is_good, enabled)[0] for _ in range(ROUNDS))
        for enabled in (True, False)
    )
    memory = peak(turns, is_good, True) - peak(turns, is_good, False)
    return ours - bare, memory, play(turns, is_good)[1]


async def longest_stall(work):
    """The most CPU seconds that the loop's thread went without giving another task a turn."""
    task, longest = asyncio.ensure_future(work), 0.0
    while not task.done():
        before = time.thread_time()
        await asyncio.sleep(0)
        longest = max(longest, time.thread_time() - before)
    await task
    return longest


def main():
    logging.disable(logging.WARNING)
    play(5, False)  # Whatever is imported late.
    gc.freeze()
    print(f"| {TURNS[0]} to {TURNS[1]} turns | time | memory | disk |\n|---|---|---|---|")
    for is_good in (True, False):
        short, long = (costs(turns, is_good) for turns in TURNS)
        cells = " | ".join(f"{more / less:.1f}x" for less, more in zip(short, long, strict=True))
        label = f"{'good' if is_good else 'bad'}: {long[0]:.2f} s, {long[2] / 1e6:.1f} MB"
        print(f"| {label} | {cells} |")
    with tempfile.TemporaryDirectory() as folder:
        monitor = Monitor(outcome=lambda run: True, record=folder)
        stalls = [asyncio.run(longest_stall(monitor.arun(chat, 300))) for _ in range(ROUNDS)]
    print(f"\nThe loop's longest stall in 300 turns: {statistics.median(stalls) * 1000:.1f} ms")


if __name__ == "__main__":
    main()
