"""An ACP agent that acts out a model's script. It shares no code with the SDK.

Usage: scripted_acp.py SCRIPT [HABIT...]. It notes each message that it gets in `../received`.
"""

import json
import os
import subprocess
import sys
import time

SCRIPT, HABITS = json.loads(sys.argv[1]), sys.argv[2:]
OPTIONS = [
    {"optionId": kind, "name": kind, "kind": kind}
    for kind in ("allow_always", "allow_once", "reject_always", "reject_once")
]
MODELS = [{"value": "m-1", "name": "small"}, {"value": "m-2", "name": "large"}]
MODEL = {"id": "llm", "name": "Model", "category": "model", "type": "select", "currentValue": "m-1"}
SETTINGS = {"configOptions": [MODEL | {"options": MODELS}]}


class Refusal(Exception):
    pass


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def receive():
    line = sys.stdin.readline()
    if not line:
        time.sleep(600 if "lingers" in HABITS else 0)
        sys.exit(3)
    with open("../received", "a") as file:
        file.write(line)
    return json.loads(line)


def update(kind, /, **fields):
    send(
        method="session/update",
        params={"sessionId": "s", "update": {"sessionUpdate": kind, **fields}},
    )


def say(text, **more):
    update("agent_message_chunk", content={"type": "text", "text": text}, **more)


def is_permitted(kind, title, *paths):
    locations = [{"path": os.path.abspath(path)} for path in paths]
    update("tool_call", toolCallId="t", title=title, kind=kind, locations=locations)
    asking = {"sessionId": "s", "toolCall": {"toolCallId": "t"}, "options": OPTIONS}
    send(id="ask", method="session/request_permission", params=asking)
    return receive()["result"]["outcome"]["optionId"] == "allow_once"


def prompt():
    for kind, step in SCRIPT:
        if kind == "HttpError":
            raise Refusal(-32603, f"API Error: {step['status']} {step['message']}")
        if kind == "Hang":
            time.sleep(600)
        say("", _meta={"usage": {"totalTokens": step["input_tokens"] + step["output_tokens"]}})
        if kind == "Shell" and is_permitted("execute", step["command"]):
            subprocess.run(step["command"], shell=True, stdin=subprocess.DEVNULL, check=False)
        elif kind == "Write" and is_permitted("edit", f"Write {step['path']}", step["path"]):
            with open(step["path"], "w") as file:
                file.write(step["text"])
        elif kind in ("Say", "Answer"):
            text = step.get("text")
            if kind == "Answer":
                names = ("status", "summary", "todos", "question", "retry_after", "verdict")
                text = f"So.\n```json\n{json.dumps({name: step[name] for name in names})}\n```"
            say(text[:9])
            say(text[9:])
    update("usage_update", used=9000, size=10000, cost={"amount": 0.25, "currency": "USD"})
    return {"stopReason": next((h[5:] for h in HABITS if h.startswith("stop=")), "end_turn")}


def answer(method, params):
    match method:
        case "initialize":
            can = {"loadSession": "loads" in HABITS}
            can["sessionCapabilities"] = {"resume": {}} if "resumes" in HABITS else {}
            about = {"name": "scripted", "version": "1.2.3"}
            return {"protocolVersion": 1, "agentCapabilities": can, "agentInfo": about}
        case "session/new" if "logged-out" in HABITS:
            raise Refusal(-32000, "Authentication required")
        case "session/new":
            return {"sessionId": "s", **SETTINGS}
        case "session/load" | "session/resume" if params["sessionId"] != "s":
            raise Refusal(-32002, "Resource not found")
        case "session/load":
            say("An earlier answer", _meta={"usage": {"totalTokens": 5000}})
        case "session/prompt":
            return prompt()
    return SETTINGS


while True:
    request = receive()
    try:
        send(id=request["id"], result=answer(request["method"], request["params"]))
    except Refusal as refusal:
        send(id=request["id"], error={"code": refusal.args[0], "message": refusal.args[1]})
