"""The `loopx` command: parse, call one handler, print its answer or its error."""

import importlib
import io
import os
import signal
import sys
from collections.abc import Sequence
from contextlib import closing

from loopx.cli.call import BAD_INPUT, FAILED, Answer, Call, killed_by
from loopx.cli.grammar import COMMANDS, GROUPS
from loopx.cli.parser import build_parser, parse, wants_json
from loopx.cli.render.output import print_json, say, warn
from loopx.errors import BadInput, LoopXError


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    for name in ("stdout", "stderr"):
        if (stream := getattr(sys, name)) is None:  # Closed by the shell.
            setattr(sys, name, open(os.devnull, "w"))  # noqa: SIM115
        elif isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")
    try:
        return _respond(list(sys.argv[1:] if argv is None else argv))
    except KeyboardInterrupt:
        return killed_by(signal.SIGINT)
    except BrokenPipeError:
        _discard_output()
        return killed_by(signal.SIGPIPE)
    except OSError as error:  # Standard output itself failed, as on a full disk.
        _discard_output()
        warn(f"loopx: {error}")
        return FAILED


def _respond(argv: list[str]) -> int:
    if "_ARGCOMPLETE" in os.environ:
        from loopx.cli.commands.completion import complete

        complete(build_parser(COMMANDS, GROUPS))
    as_json = wants_json(argv)
    try:
        args = parse(build_parser(COMMANDS, GROUPS, only=argv), argv)
        if args is None:
            sys.stdout.flush()
            return 0
        as_json = getattr(args, "format", args.command.format) == "json"
        with closing(Call(args, as_json)) as call:
            answer = _handle(call)
    except BrokenPipeError:
        raise
    except (LoopXError, OSError) as error:
        return _report(error, as_json)
    if not as_json:
        say(*answer.lines)
    elif answer.document is not None:
        print_json(answer.document)
    return answer.status


def _handle(call: Call) -> Answer:
    """Import the handler and call it, so that a command pays only for what it uses."""
    module, _, function = call.args.command.handler.partition(".")
    answer: Answer = getattr(importlib.import_module(f"loopx.cli.commands.{module}"), function)(
        call
    )
    return answer


def _report(error: LoopXError | OSError, as_json: bool) -> int:
    warn(*(f"loopx: {line}" for line in str(error).split("\n")))
    if as_json:
        found = error.mistakes if isinstance(error, BadInput) else ()
        mistakes = [mistake._asdict() for mistake in found]
        kind = type(error).__name__
        print_json({"ok": False, "error": str(error), "kind": kind, "mistakes": mistakes})
    return BAD_INPUT if isinstance(error, BadInput) else FAILED


def _discard_output() -> None:
    """Send standard output to nowhere, since Python flushes it at exit and would fail again."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
