"""`loopx token`."""

from loopx.cli.call import Answer, Call, Document
from loopx.cli.render import wording
from loopx.cli.render.output import table


def shared(_: Call) -> Answer:
    from loopx.settings import load_settings
    from loopx.web.token import api_token

    secret = api_token(load_settings())
    return Answer({"token": secret}, [secret])


def create(call: Call) -> Answer:
    made = call.client.create_token(call.args.name, call.args.role, call.args.expires)
    return Answer(made, [made["token"]])


def list_tokens(call: Call) -> Answer:
    if not (found := call.client.tokens()):
        return Answer([], ["No named tokens. Make one with: loopx token create ci --role viewer"])
    rows = [(each["name"], each["role"], each["created_by"], _expiry(each)) for each in found]
    return Answer(found, table([("NAME", "ROLE", "MADE BY", "EXPIRES"), *rows]))


def revoke(call: Call) -> Answer:
    call.client.revoke_token(call.args.name)
    return Answer({"ok": True, "name": call.args.name}, [f"Revoked the token {call.args.name}."])


def _expiry(token: Document) -> str:
    if token["expired"]:
        return "expired"
    return wording.clock(token["expires_at"]) if token["expires_at"] else "never"
