"""The command line. A command is a module with `configure(parser)` and `run(args, reader)`."""

import argparse
import contextlib
import importlib
import io
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

from culpable._cli.reading import RunReader
from culpable._io.present.terminal.progress import tell
from culpable._model.errors import InputError

_COMMANDS = {
    "show": "list runs, or draw one as a tree",
    "diagnose": "give a verdict on each run",
    "why": "follow a value back to the step that introduced it",
    "score": "score nodes, edges and paths, and find drift",
    "suggest": "print contracts and checks learnt from good runs",
    "check": "hold recorded handoffs against today's contracts",
    "report": "write one HTML page about many runs",
    "freeze": "turn runs into regression cases",
    "verify": "run recorded inputs on today's code",
    "calibrate": "measure a judge on labelled cases",
}

_GATES = ("verify", "check", "score")
"""Scripts act on their exit status, which must not pass on unfinished work."""
_CUT_SHORT = 141
"""What a shell reports of a command whose pipe was closed."""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message} (see '{self.prog} --help')")


def main(argv: Sequence[str] | None = None) -> int:
    """Return 0 when done, 1 if a gate failed, and 2 for bad usage or unreadable input."""
    if argv is None:
        argv = sys.argv[1:]
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        args = _parser(argv).parse_args(argv)
        with contextlib.ExitStack() as cleanup:
            reader = RunReader(cleanup)
            status: int = args.run(args, reader)
        sys.stdout.flush()
    except BrokenPipeError:
        # The reader, such as `head`, has seen enough. Keep Python's own last flush quiet too.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _CUT_SHORT if argv[0] in _GATES else 0
    except (InputError, ImportError, OSError) as error:
        tell(str(error))
        return 2
    except KeyboardInterrupt:
        return 130
    if reader.missed_a_file:  # A gate must not pass, though the other files were processed.
        return 2
    return status


def _parser(words: Sequence[str]) -> argparse.ArgumentParser:
    parser = _Parser(prog="culpable", description="Find what made a multi-agent run go wrong.")
    parser.set_defaults(agents=None, judge=None, scheduler=None)  # Not every command has these.
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, summary in _COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary)
        if words and words[0] == name:
            module = importlib.import_module(f"{__name__}.{name}")
            module.configure(command)
            command.set_defaults(run=module.run)
    return parser
