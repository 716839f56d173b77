"""Turns the table of commands into an argparse parser, whose errors are one line."""

import argparse
import itertools
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, NoReturn

from loopx.errors import BadInput

DESCRIPTION = "Run AI agents on long goals, with hard budgets and checked results."
FIRST_EXAMPLES = (
    'loopx init --objective "Move to the new parser"',
    "loopx run goal.toml",
    'loopx run --objective "Make the tests pass" --accept "pytest -q" --host claude',
)


class Argument(NamedTuple):
    names: tuple[str, ...]
    options: dict[str, Any]


class Command(NamedTuple):
    name: str
    handler: str
    """A function of `commands`, as "module.function"."""
    summary: str
    example: str
    """The words after the command's name."""
    arguments: tuple[Argument, ...] = ()
    format: str = "text"

    @property
    def example_line(self) -> str:
        return f"loopx {self.name} {self.example}".rstrip()


def argument(names: str, metavar: str | None, help: str, **options: Any) -> Argument:
    named = {"metavar": metavar} if metavar else {}
    return Argument(tuple(names.split()), {"help": help, **named, **options})


def switch(names: str, help: str, **options: Any) -> Argument:
    return argument(names, None, help, **{"action": "store_true", **options})


def positive(text: str) -> int:
    return _whole_number(text, 1_000_000)


def port(text: str) -> int:
    return _whole_number(text, 65_535)


def build_parser(
    commands: Sequence[Command], groups: Mapping[str, str], only: Sequence[str] | None = None
) -> argparse.ArgumentParser:
    """Build the parser. With `only`, a command whose first word is not there is merely listed."""
    root = _Parser(prog="loopx", **_page(DESCRIPTION, FIRST_EXAMPLES))
    root.commands = commands
    root.add_argument("--version", action=_Version, nargs=0, help="print the version")
    top = _add_branches(root)
    for first, members in itertools.groupby(commands, lambda command: command.name.split()[0]):
        family = list(members)
        summary = groups.get(first) or family[0].summary
        if only is not None and first not in only:
            top.add_parser(first, help=summary.partition(". ")[0], add_help=False)
            continue
        parser = _add_page(top, first, summary, family)
        branches = _add_branches(parser) if first in groups else None
        for command in family:
            word = command.name.partition(" ")[2]
            leaf = _add_page(branches, word, command.summary, [command]) if word else parser
            leaf.set_defaults(command=command, parser=leaf)
            for names, options in command.arguments:
                leaf.add_argument(*names, **options)
            if word or not branches:
                _add_format(leaf, f"default: {command.format}")
    return root


def parse(parser: argparse.ArgumentParser, argv: list[str]) -> argparse.Namespace | None:
    """Parse the command line. None means that it asked for help, which has been printed."""
    try:
        args, unknown = parser.parse_known_args(argv or ["--help"])
    except SystemExit:
        return None
    if unknown:
        args.parser.error(f"unrecognized arguments: {' '.join(unknown)}")
    if "command" not in args:
        args.parser.error("give a command")
    return args


def wants_json(argv: Sequence[str]) -> bool:
    """Whether JSON was asked for, even on a command line that cannot be parsed."""
    return "--format=json" in argv or ("--format", "json") in itertools.pairwise(argv)


class _Parser(argparse.ArgumentParser):
    commands: Sequence[Command] = ()
    """For suggestions, as people leave out a command's first word."""

    def error(self, message: str) -> NoReturn:
        raise BadInput(f"{message}. See: {self.prog} --help")

    def _check_value(self, action: argparse.Action, value: Any) -> None:
        if action.choices is not None and value not in action.choices:
            from difflib import get_close_matches

            near = [each.name for each in self.commands if each.name.endswith(f" {value}")]
            near = near or get_close_matches(value, list(action.choices), n=1)
            advice = f'Did you mean "{near[0]}"?' if near else f"Use {', '.join(action.choices)}"
            place = action.option_strings[-1] if action.option_strings else action.metavar
            raise BadInput.at(str(place).lower(), f'"{value}" is unknown. {advice}')


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        from importlib.metadata import version

        print(f"loopx {version('loopx-fleet')}")
        parser.exit()


def _add_page(branches: Any, word: str, summary: str, commands: Sequence[Command]) -> Any:
    page = _page(summary, [command.example_line for command in commands])
    return branches.add_parser(word, help=summary.partition(". ")[0], **page)


def _add_branches(parser: argparse.ArgumentParser) -> Any:
    parser.set_defaults(parser=parser)
    _add_format(parser, "may also follow the command")
    return parser.add_subparsers(title="commands", metavar="COMMAND", prog=parser.prog)


def _add_format(parser: argparse.ArgumentParser, help: str) -> None:
    parser.add_argument("--format", choices=("text", "json"), default=argparse.SUPPRESS, help=help)


def _page(summary: str, examples: Iterable[str]) -> dict[str, Any]:
    return {
        "description": textwrap.fill(summary, 80) if len(summary) > 80 else summary,
        "epilog": "\n  ".join(["example:", *examples]),
        "formatter_class": argparse.RawDescriptionHelpFormatter,
        "allow_abbrev": False,
    }


def _whole_number(text: str, most: int) -> int:
    if not (text.isdecimal() and len(text) < 10 and 1 <= int(text) <= most):
        raise argparse.ArgumentTypeError(f"must be a whole number from 1 to {most}")
    return int(text)
