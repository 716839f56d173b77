"""Shell completion, by argcomplete. The shell calls `loopx` itself for each answer."""

from argparse import Action, ArgumentParser

from argcomplete.completers import FilesCompleter
from argcomplete.finders import CompletionFinder
from argcomplete.shell_integration import shellcode

from loopx.cli.call import Answer, Call
from loopx.errors import LoopXError

_MOST_GOALS = 200


def script(call: Call) -> Answer:
    code = shellcode(["loopx"], shell=call.args.shell)
    if not call.as_json:
        print(code)  # As it is: it has control characters that the shell needs.
    return Answer({"shell": call.args.shell, "script": code})


def complete(parser: ArgumentParser) -> None:
    """Answers the shell, and ends the process."""
    CompletionFinder()(parser, always_complete_options=False, default_completer=_values)  # type: ignore[arg-type]


def _values(prefix: str, action: Action, **_: object) -> list[str]:
    if action.metavar in ("FILE", "PATH"):
        return list(FilesCompleter()(prefix))
    if action.metavar != "GOAL":
        return []
    from loopx.client import Client

    try:
        with Client() as client:
            return [row["id"] for row in client.goals(search=prefix, limit=_MOST_GOALS)["goals"]]
    except LoopXError:
        return []
