"""The route that the forge calls. A signed webhook only makes the next poll come sooner."""

import hashlib
import hmac

import msgspec
from fastapi import APIRouter, HTTPException, Request
from fastapi.concurrency import run_in_threadpool

from loopx.client import Client
from loopx.service.forge import news
from loopx.state.store import Store


def router(client: Client) -> APIRouter:
    routes, store = APIRouter(), Store(client.settings)

    @routes.post("/hooks/forge", include_in_schema=False)
    async def forge_webhook(request: Request) -> dict[str, int]:
        if not (secret := client.settings.forge_secret):
            raise HTTPException(404, "Webhooks are not set up. See LOOPX_FORGE_SECRET")
        body = await request.body()
        expected = "sha256=" + hmac.new(secret.encode(), body, hashlib.sha256).hexdigest()
        given = request.headers.get("x-hub-signature-256", "")
        if not hmac.compare_digest(given.encode(), expected.encode()):
            raise HTTPException(401, "The signature does not match LOOPX_FORGE_SECRET")
        try:
            event = msgspec.json.decode(body, type=news.Event)
        except msgspec.DecodeError:
            raise HTTPException(400, "Set the webhook's content type to application/json") from None
        return {"woken": await run_in_threadpool(news.announce, store, event)}

    return routes
