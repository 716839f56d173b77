"""`loopx inbox`."""

from loopx.cli import wording
from loopx.cli.call import Answer, Call


def send(call: Call) -> Answer:
    goal_id = call.args.goal_id
    call.client.send_message(goal_id, call.args.text)
    reply = f"The reply will be in: {wording.command('inbox', 'list', goal_id)}"
    reply = wording.no_replies_left(call.client.should_run(goal_id)) or reply
    lines = [f"Sent. {reply}", *wording.what_happens_next(call.client, goal_id)]
    return Answer({"ok": True, "goal_id": goal_id}, lines)


def list_messages(call: Call) -> Answer:
    messages, lines = call.client.inbox(call.args.goal_id), []
    for message in messages:
        author = "reply" if (message["kind"], message["by"]) == ("reply", "host") else message["by"]
        pending = "" if message["answered"] else " (no reply yet)"
        lines.append(f"{wording.clock(message['at'])}  {author}{pending}")
        lines += [f"    {line}" for line in message["text"].splitlines()]
    send_one = wording.command("inbox", "send", call.args.goal_id)
    return Answer(messages, lines or [f'No messages. Send one with: {send_one} "What is left?"'])
