"""What culpable adds to real chats, in CPU time and on disk, beside other tracers.

    python benchmarks/real_chats.py RUNS.jsonl [time] [media] [growth]
    python benchmarks/real_chats.py RUNS.jsonl time --interface graph --count 6

RUNS.jsonl has one conversation a line, with an `id` and `messages` in the Chat Completions shape.
Each is played again, one run a turn, by a model and tools that say what was recorded. Times are
CPU time of the whole process, so exporters' threads count. The exit status is 1 if a target is
missed. It needs the `benchmarks` extra.
"""

import argparse
import logging
import pkgutil
import statistics
import tempfile
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from chats.contenders import Build, Interface, Setting, log_to_nowhere
from chats.script import Chat, joined, read_chats, with_image, with_table
from chats.timing import Player
from overhead_parts.sink import sink

# They are imported when chosen, so that each needs only its own peers installed.
INTERFACES = {
    "graph": "chats.graph:GRAPH",
    "sdk-session": "chats.sdk:WITH_SESSION",
    "sdk-history": "chats.sdk:WITH_HISTORY",
    "client": "chats.client:CLIENT",
    "client-spans": "chats.spans:OF_CLIENT",
    "sdk-spans": "chats.spans:OF_SDK",
    "graph-spans": "chats.spans:OF_GRAPH",
}

WARM_UP = 3

SHARE_OF_PEER = 0.5
DISK_FOR_TEXT = 4.0
AFTER_MEDIA = 2.0
DISK_FOR_TEN_TIMES = 15.0


@dataclass
class Trial:
    """The measurements of one interface, and the targets that it has missed."""

    name: str
    interface: Interface
    setting: Setting
    folder: Path
    warm_up: list[Chat]
    rounds: int
    missed: list[str] = field(default_factory=list)

    def time(self, chats: list[Chat]) -> None:
        """Time a mean turn of each contender, and hold ours to the cheapest tracer."""
        stores, production = [], "culpable, store and log"

        def lineup() -> list[tuple[Build, list[Chat]]]:
            stores.append(self._new_store())
            ours = [partial(self.interface.ours, store=each) for each in (None, stores[-1])]
            return [(build, chats) for build in [*others.values(), *ours]]

        others = {"bare": self.interface.bare, **self.interface.others, **self.interface.peers}
        names = [*others, "culpable, no store or log", production]
        times = dict(zip(names, self._race(lineup), strict=True))
        added = {name: seconds - times["bare"] for name, seconds in times.items()}
        print(f"  {len(chats)} chats of {sum(len(chat.turns) for chat in chats)} turns in all")
        for name, seconds in times.items():
            print(
                f"  {name:32}{seconds * 1e3:7.2f} ms a turn {seconds / times['bare']:6.2f}x"
                f"{added[name] * 1e3:+8.2f} ms"
            )
        peer = min(self.interface.peers, key=added.get)
        by_us = times[production] - times[self.interface.on_top_of or "bare"]
        if min(by_us, added[peer]) > 0:
            self._hold(f"added by culpable, against {peer}", by_us / added[peer], SHARE_OF_PEER)
        else:
            self.missed.append(f"{self.name}: too noisy to tell; raise --count or --rounds")
        text = sum(chat.size for chat in self.warm_up + chats)
        self._hold("disk, against the chats' text", _bytes_in(stores[0]) / text, DISK_FOR_TEXT)

    def media(self, chats: list[Chat]) -> None:
        """Time the turns that follow one with an image or a table, against the same without."""
        variants = {
            "neither": chats,
            "an image": [with_image(chat) for chat in chats],
            "a table": [with_table(chat) for chat in chats],
        }

        def lineup() -> list[tuple[Build, list[Chat]]]:
            entries = []
            for variant in variants.values():
                ours = partial(self.interface.ours, store=self._new_store())
                entries += [(self.interface.without_us, variant), (ours, variant)]
            return entries

        times = self._race(lineup, untimed_turns=1)
        bare = dict(zip(variants, times[0::2], strict=True))
        watched = dict(zip(variants, times[1::2], strict=True))
        for label in variants:
            print(
                f"  a turn after {label:9}{bare[label] * 1e3:7.2f} ms without culpable,"
                f"{watched[label] * 1e3:8.2f} ms with it"
            )
        for label in ("an image", "a table"):
            # The application slows too, as it saves or sends the whole history each time.
            not_ours = bare[label] - bare["neither"]
            ratio = (watched[label] - not_ours) / watched["neither"]
            what = f"a turn after {label}, less the application's own rise, against one without"
            self._hold(what, ratio, AFTER_MEDIA)

    def growth(self, long: Chat) -> None:
        """Compare the disk of one long thread with the mean of its tenths, each stored alone."""
        length = len(long.turns) // 10
        starts = range(0, len(long.turns), length)
        tenths = [replace(long, turns=long.turns[start : start + length]) for start in starts]
        whole, tenth = self._disk_of(long), statistics.fmean(map(self._disk_of, tenths))
        print(f"  {length} turns take {tenth / 1e3:,.0f} KB, {length * 10} {whole / 1e3:,.0f} KB")
        self._hold("disk for ten times the turns", whole / tenth, DISK_FOR_TEN_TIMES)

    def profile(self, chats: list[Chat], path: Path) -> None:
        """Write a profile of the chats with a store and a log. It has the calling thread alone."""
        build = partial(self.interface.ours, self.setting, self._new_store())
        with Player(build, self.warm_up, path) as player:
            for chat in chats:
                player.play(chat)

    def _race(
        self, lineup: Callable[[], list[tuple[Build, list[Chat]]]], untimed_turns: int = 0
    ) -> list[float]:
        """Each entry's CPU seconds for a mean turn, from each chat's best round.

        The entries take turns, a chat at a time. Each round has new processes and new stores.
        """
        best: dict[int, dict[int, float]] = defaultdict(dict)
        for _ in range(self.rounds):
            builders, chats = zip(*lineup(), strict=True)
            with ExitStack() as stack:
                players = [
                    stack.enter_context(Player(partial(build, self.setting), self.warm_up))
                    for build in builders
                ]
                for number in range(len(chats[0])):
                    for place, player in enumerate(players):
                        seconds = player.play(chats[place][number], untimed_turns)
                        best[place][number] = min(seconds, best[place].get(number, seconds))
        turns = sum(len(chat.turns) - untimed_turns for chat in chats[0])
        return [sum(times.values()) / turns for times in best.values()]

    def _disk_of(self, chat: Chat) -> int:
        store = self._new_store()
        with Player(partial(self.interface.ours, self.setting, store), []) as player:
            player.play(chat)
        return _bytes_in(store)

    def _new_store(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.folder))

    def _hold(self, what: str, ratio: float, target: float) -> None:
        outcome = "met"
        if ratio > target:
            outcome = "MISSED"
            self.missed.append(f"{self.name}: {what}")
        print(f"  {what}: {ratio:.2f}x (target {target:g}x, {outcome})", flush=True)


def _bytes_in(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("runs", type=Path, metavar="RUNS.jsonl")
    parser.add_argument("parts", nargs="*", help="any of time, media, growth; the default is all")
    parser.add_argument("--interface", action="append", choices=INTERFACES, help="default: all")
    parser.add_argument("--mode", choices=("sync", "async"), help="default: both")
    parser.add_argument("--count", type=int, default=40, help="how many chats (40)")
    parser.add_argument("--rounds", type=int, default=1, help="take each chat's best of these (1)")
    parser.add_argument("--turns", type=int, default=20, help="growth: the short thread's (20)")
    parser.add_argument(
        "--profile", type=Path, metavar="FILE", help="only profile the first interface"
    )
    options = parser.parse_intermixed_args()
    if unknown := set(options.parts) - {"time", "media", "growth"}:
        parser.error(f"no such part: {', '.join(sorted(unknown))}")
    if min(options.count, options.rounds, options.turns) < 1:
        parser.error("--count, --rounds and --turns must be at least 1")
    return options


def main() -> int:
    options = _options()
    parts = options.parts or ("time", "media", "growth")
    read = read_chats(options.runs)
    warm_up, every_chat = read[:WARM_UP], read[WARM_UP:]
    needed = options.turns * 10 if "growth" in parts else 1
    if sum(len(chat.turns) for chat in every_chat) < needed:
        raise SystemExit(f"{options.runs} needs {needed} turns after its first {WARM_UP} chats")
    chats = every_chat[: options.count]
    log_to_nowhere()
    logging.getLogger("langsmith").setLevel(logging.ERROR)
    missed = []
    with sink() as (url, received), tempfile.TemporaryDirectory() as folder:
        for name in options.interface or INTERFACES:
            interface = pkgutil.resolve_name(INTERFACES[name])
            modes = [options.mode] if options.mode else ["sync", "async"]
            for mode in modes:
                setting = Setting(mode == "async", url, received)
                trial = Trial(
                    f"{name}, {mode}", interface, setting, Path(folder), warm_up, options.rounds
                )
                print(f"\n{trial.name}", flush=True)
                if options.profile:
                    trial.profile(chats, options.profile)
                    return 0
                if "time" in parts:
                    trial.time(chats)
                if "media" in parts:
                    longer = [chat for chat in every_chat if len(chat.turns) > 1]
                    trial.media(longer[: max(1, options.count // 4)])
                if "growth" in parts and mode == modes[0]:
                    trial.growth(joined(every_chat, options.turns * 10))
                missed += trial.missed
    for each in missed:
        print(f"Missed: {each}")
    return int(bool(missed))


if __name__ == "__main__":
    raise SystemExit(main())
