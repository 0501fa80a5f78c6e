"""What redaction hides in real data, and how its cost grows with the text.

    python benchmarks/redaction.py [PATH...]

Each PATH is a file of JSON or JSON lines, or a folder of them. Every secret that is found is
listed, so that a reader can judge whether it is one. Times are CPU time, the least of five rounds.
"""

import argparse
import json
import random
import string
import time
from collections import Counter
from pathlib import Path

from culpable._model.snapshot import Snapshots, snapshot
from culpable._model.snapshot.digests import Digester

SIZE = 50_000
_dice = random.Random(0)


def noise(length):
    return "".join(_dice.choices(string.ascii_letters + string.digits, k=length))


def records_in(paths):
    for path in paths:
        for file in sorted(path.rglob("*.json*")) if path.is_dir() else [path]:
            text = file.read_text(encoding="utf-8")
            try:
                yield json.loads(text)
            except ValueError:
                yield from map(json.loads, filter(str.strip, text.split("\n")))


def hidden(paths):
    found, characters, count = Counter(), 0, 0
    for record in records_in(paths):
        snapshots = Snapshots()
        snapshots.take(record)
        found.update(snapshots.secrets)
        characters += len(json.dumps(record))
        count += 1
    print(f"{count:,} records, {characters / 1e6:.1f} MB: {len(found)} different secrets")
    for secret, times in found.most_common():
        print(f"  {times:>5} x {secret[:60]!r}")


def repeated(make):
    """A function that gives a text of some size, made of the pieces that `make` returns."""

    def text_of(size):
        pieces, length = [], 0
        while length < size:
            pieces.append(make())
            length += len(pieces[-1])
        return "".join(pieces)

    return text_of


TEXTS = {
    "prose": repeated(lambda: "Refunds take five days: see https://shop.example/faq?page=2. "),
    "different keys": repeated(lambda: f"sk-proj-{noise(48)} "),
    "keys and their cut copies": repeated(lambda: f"sk-{(key := noise(48))} sk-{key[:9]}... "),
    "different passwords": repeated(lambda: f"password: a1!{noise(12)} "),
    "names with no value": repeated(lambda: "password="),
    "names in calls": repeated(lambda: "token=f("),
    "names and open quotes": repeated(lambda: "password: \\\"'secret': ["),
    "starts of keys": repeated(lambda: "-sk-" + "-eyJaaaaaaaaaaaa"),
    "one endless token": repeated(lambda: "eyJaaaaaaaaaaaa."),
    "unclosed private keys": repeated(lambda: "-----BEGIN PRIVATE" + " KEY-----\n" + noise(64)),
    "starts of URLs": repeated(lambda: "@a://b:c"),
    "backslashes": lambda size: "password: a1" + "\\" * size,
}


def seconds(function, make, size):
    times = []
    for _ in range(5):
        text = make(size)  # A new one, or the small text's secrets would be cached.
        start = time.process_time()
        function(text)
        times.append(time.process_time() - start)
    return min(times)


def growth():
    digester = Digester(b"key", "thread")
    digests = digester.digests_of([noise(8)])
    rows = {name: (snapshot, make) for name, make in TEXTS.items()}
    rows["a search by digest"] = (
        lambda text: list(digester.secrets_in([text], digests)),
        repeated(lambda: noise(12) + " "),
    )
    print(f"\n| text | ms for {SIZE:,} characters | for ten times as many |\n|---|---|---|")
    for name, (function, make) in rows.items():
        small, large = (seconds(function, make, size) for size in (SIZE, 10 * SIZE))
        print(f"| {name} | {small * 1000:.1f} | {large / small:.1f}x |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="*", type=Path)
    paths = parser.parse_args().paths
    if paths:
        hidden(paths)
    growth()
