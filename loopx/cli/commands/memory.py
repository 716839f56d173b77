"""`loopx prefer` and `loopx feedback`."""

import os

from loopx.cli.call import Answer, Call, Document
from loopx.cli.render import wording
from loopx.cli.render.output import table
from loopx.errors import BadInput
from loopx.model.spec import is_git_url


def prefer(call: Call) -> Answer:
    args = call.args
    workspace = args.workspace or ("." if args.scope == "workspace" and not args.goal_id else None)
    if workspace and not is_git_url(workspace):
        workspace = os.path.abspath(workspace)
    options = call.given("scope", "goal_id", "source", "expires")
    return _remembered(call.client.prefer(args.text, workspace=workspace, **options))


def feedback(call: Call) -> Answer:
    args, ratings = call.args, call.given("good", "bad")
    if len(ratings) != 1:
        raise BadInput("give either --good TEXT or --bad TEXT. See: loopx feedback --help")
    ((rating, text),) = ratings.items()
    good, scope = rating == "good", args.scope or "goal"
    return _remembered(call.client.feedback(args.goal_id, args.turn, text, good=good, scope=scope))


def list_preferences(call: Call) -> Answer:
    found = call.client.preferences(call.args.goal_id)
    if not found:
        return Answer([], ['No preferences. Add one with: loopx prefer add "Keep commits small"'])
    rows = [
        (
            each["id"],
            each["scope"],
            each["source"],
            wording.clock(each["expires_at"]) if each["expires_at"] else "never",
            f"({each['rating']}) {each['text']}" if each["rating"] else each["text"],
        )
        for each in found
    ]
    return Answer(found, table([("ID", "SCOPE", "SOURCE", "EXPIRES", "TEXT"), *rows]))


def revoke(call: Call) -> Answer:
    call.client.revoke(call.args.id)
    return Answer({"ok": True, "id": call.args.id}, [f"Revoked {call.args.id}."])


def _remembered(preference: Document) -> Answer:
    undo = f"Withdraw it with: {wording.command('prefer', 'revoke', preference['id'])}"
    return Answer(
        preference, [f"Later turns in the scope {preference['scope']} will see it.", undo]
    )
