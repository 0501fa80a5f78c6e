"""Hiding a run's secrets, and those that its thread hid before, wherever they were copied to."""

import contextlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence, Set
from typing import TYPE_CHECKING, TypeVar

from culpable._model import Json, Run, Signal, evolve
from culpable._model.snapshot import memory
from culpable._model.snapshot.cache import Recent
from culpable._model.snapshot.digests import Digester, ThreadDigests, create_key, read_key
from culpable._model.snapshot.redaction import Redaction, Rule, every_text, keys_in_rules
from culpable._model.snapshot.secrets import plain_key
from culpable._model.snapshot.unnamed import unnamed
from culpable._model.values.marks import REDACTED
from culpable._model.values.paths import scalars_in

if TYPE_CHECKING:  # It imports sqlite3, which a monitor without a store has no use for.
    from culpable._io.store.folder import Store

T = TypeVar("T")

_FIRST_RESUMED = 8

_searched: Recent[tuple[frozenset[str], frozenset[int]]] = Recent(100)
"""For a thread: the digests that were last looked for in vain, and the hashes of the texts."""


class RunSecrets:
    """The secrets of one run that is under way.

    Args:
        found: The set to which the run's snapshots add each secret that they leave out.
        rules: The monitor's `redact=`.
        store: The monitor's store, which knows what a thread's earlier turns hid.
    """

    def __init__(self, found: set[str], rules: Sequence[Rule], store: "Store | None") -> None:
        self.keys = keys_in_rules(rules) if rules else frozenset()
        """The keys among the monitor's `redact=`."""
        self._rules = rules
        self._found = found
        self._store = store
        self._environment = unnamed.refresh()
        self._by_keys: Redaction | None = None
        self._paused: Run | None = None
        self._thread: _ThreadSecrets | None = None

    def hides_argument(self, name: str | None) -> bool:
        """Whether `redact=` names this parameter."""
        return name is not None and plain_key(name) in self.keys

    def resume(self, paused: Run) -> None:
        """Note the first part of this run, whose placeholders can show what its secrets were."""
        if not memory.is_remembered(paused.id):
            self._paused = paused

    def hidden_so_far(self, value: T, so_far: Run, may_read_store: bool) -> T:
        """Return `value` without the secrets known by now, while the run goes on.

        With `may_read_store`, also those that the thread hid in other processes. That reads the
        store at most once in a run.
        """
        if self.keys:
            if self._by_keys is None:
                self._by_keys = Redaction(self.keys)
            self._by_keys.learn_from([so_far.input])
            for step in so_far.steps:
                self._by_keys.learn_from([step.input, step.output, step.error])
            self._found.update(self._by_keys.known.secrets)
        if may_read_store and self._thread is None:
            self._thread = _ThreadSecrets(so_far, self._store)
        thread = self._thread or _ThreadSecrets(so_far, None)
        secrets = self._found_so_far() | thread.recalled(value)
        if secrets or self._rules:
            return Redaction(self._rules, secrets)(value)
        return value

    def hide(self, run: Run) -> tuple[Run, Redaction | None]:
        """Return the finished run without its secrets. See `hide_secrets`."""
        if self._paused:
            resumed = run.steps[len(self._paused.steps) :][:_FIRST_RESUMED]
            state = [[step.input for step in resumed], run.output]
            self._found.update(_secrets_behind(self._paused, state))
        found = self._found_so_far()
        if not (found or self._rules or run.thread is not None):
            return run, None
        return hide_secrets(run, self._rules, self._store, found)

    def _found_so_far(self) -> set[str]:
        environment = unnamed.refresh()
        if environment is self._environment:
            return self._found.copy()
        # A step has set a variable, so the snapshots that were taken since have missed it.
        return self._found | environment


def hide_secrets(
    run: Run, rules: Sequence[Rule], store: "Store | None", found: Iterable[str] = ()
) -> tuple[Run, Redaction | None]:
    """Hide a finished run's secrets, and remember them for its thread's next turns and comments.

    Args:
        run: A run whose values are snapshots.
        rules: The monitor's `redact=`.
        store: Where other processes have kept the thread's earlier turns, and will find this one.
        found: The secrets that the snapshots left out, whose copies are still to be hidden.

    Returns:
        The run as it may be shown, and the redaction for whatever else is said about it. That is
        `None` if there is nothing to hide.
    """
    thread = _ThreadSecrets(run, store)
    own = {*found, *memory.recall((run.id, *run.aliases), None)}
    earlier = thread.recalled(run) - own
    if not (own or earlier or rules):
        if run.ending == "paused":
            memory.remember(run.id, run.thread, ())
        thread.store(set())
        return run, None
    redaction = Redaction(rules, own | earlier)
    run = redaction(run)
    shown = (redaction.known.secrets - earlier) | redaction.met
    if shown or run.ending == "paused":
        memory.remember(run.id, run.thread, shown)
    if digests := thread.store(shown):
        run = evolve(run, secret_digests=tuple(sorted({*run.secret_digests, *digests})))
    return run, redaction


def redaction_for(
    run: Run, signals: Sequence[Signal], rules: Sequence[Rule], store: "Store | None"
) -> Redaction:
    """Return the redaction for new signals on a finished run, which may quote what that run hid."""
    return Redaction(rules, _ThreadSecrets(run, store).recalled(tuple(signals)))


class _ThreadSecrets:
    """What a run and its thread have hidden: remembered by this process, or as stored digests."""

    def __init__(self, run: Run, store: "Store | None") -> None:
        self._run = run
        self._store = store
        self._scope = run.id if run.thread is None else run.thread
        self._digester: Digester | None = None
        self._stored: ThreadDigests | None = None
        if store is not None and (run.thread is not None or run.secret_digests):
            # A server may forbid reading files on its event loop, and raise what it likes.
            with contextlib.suppress(Exception):
                self._open(store, read_key(store.folder))

    def _open(self, store: "Store", key: bytes | None) -> None:
        if key is None:
            return
        self._digester = Digester(key, self._scope)
        if self._run.thread is not None:
            self._stored = ThreadDigests(store.folder, self._digester.tag)

    def recalled(self, value: object) -> set[str]:
        """Return the secrets that this process remembers, and those in `value` with a digest."""
        secrets = memory.recall((self._run.id, *self._run.aliases), self._run.thread)
        digester = self._digester
        if digester is None:
            return secrets
        digests = frozenset(self._run.secret_digests)
        if self._stored:
            digests |= self._stored.all
        unknown = digests.difference(digester.digests_of(secrets))
        if not unknown:
            return secrets
        # A history comes again in each turn, and is searched only once for the same digests.
        texts = {hash(text): text for text in every_text(value)}
        sought, searched = _searched.get(self._scope) or (frozenset(), frozenset())
        is_same_search = unknown <= sought
        new_texts = [text for at, text in texts.items() if not (is_same_search and at in searched)]
        recognised = set(digester.secrets_in(new_texts, unknown))
        in_vain = unknown.difference(digester.digests_of(recognised))
        _searched.put(self._scope, (in_vain, frozenset(texts)))
        return secrets | recognised

    def store(self, secrets: Set[str]) -> list[str]:
        """Keep the digests of this run's secrets for the thread's later turns, and return them."""
        if secrets and self._store and self._digester is None:
            folder = self._store.folder
            self._open(self._store, read_key(folder) or create_key(folder))
        if self._digester is None:
            return []
        digests = self._digester.digests_of(secrets)
        if self._stored:
            self._stored.add(digests)
        return digests


def _secrets_behind(paused: Run, state: Json) -> Iterator[str]:
    """Yield what a resumed run's state has in the places where its first part has placeholders.

    A paused run is stored without its secrets. This finds them also where it has no digests.
    """
    redacted_by_key: defaultdict[str, set[str]] = defaultdict(set)
    written = [paused.input, paused.output, *(step.output for step in paused.steps)]
    for key, text in scalars_in(written):
        # A placeholder alone would match each message of a history.
        if isinstance(text, str) and REDACTED in text and (text != REDACTED or key != "content"):
            redacted_by_key[key].add(text)
    if not redacted_by_key:
        return
    for key, text in scalars_in(state):
        if isinstance(text, str):
            for redacted in redacted_by_key.get(key, ()):
                yield from _between(redacted.split(REDACTED), text)


def _between(parts: list[str], text: str) -> list[str]:
    """Return what stands between these parts of a text, or nothing if it lacks one of them."""
    if not (text.startswith(parts[0]) and text.endswith(parts[-1])):
        return []
    rest, found = text[len(parts[0]) : len(text) - len(parts[-1])], []
    for part in filter(None, parts[1:-1]):
        secret, is_there, rest = rest.partition(part)
        if not is_there:
            return []
        found.append(secret)
    return [*found, rest]
