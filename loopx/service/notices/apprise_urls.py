"""Slack, email and the rest, through Apprise."""

import logging
from collections.abc import Iterator, Sequence
from functools import partial

import apprise

from loopx.errors import BadInput, LoopXError
from loopx.service.notices.channel import Channel
from loopx.service.notices.wording import Letter

_ASSET = apprise.AppriseAsset(
    app_id="LoopX", app_desc="LoopX", async_mode=False, interpret_emojis=False
)


def channels(urls: Sequence[str]) -> Iterator[Channel]:
    _keep_urls_out_of_logs()
    for position, url in enumerate(urls, 1):
        name = f"entry {position} ({url.partition('://')[0]}://)"
        if not apprise.Apprise(asset=_ASSET).add(url):
            advice = "To see why, run: apprise --dry-run -vv URL"
            raise BadInput.at("LOOPX_NOTIFY", f"Apprise cannot use {name}. {advice}")
        is_paced = url.startswith(("lark://", "feishu://"))
        yield Channel(f"LOOPX_NOTIFY {name}", url, partial(_send, url), is_paced=is_paced)


def _send(url: str, letter: Letter) -> None:
    sender = apprise.Apprise(url, asset=_ASSET)  # Its plugins are not safe to share among threads.
    body = letter.body(sender[0].body_maxlen)
    if not sender.notify(body, letter.title, body_format=apprise.NotifyFormat.TEXT):
        raise LoopXError("refused or unreachable. To see why, run: apprise -vv -b test URL")


def _keep_urls_out_of_logs() -> None:
    """Silence loggers that show whole URLs, and a URL's path is often its only secret."""
    for name in ("apprise", "urllib3.connectionpool", "urllib3.connection", "urllib3.poolmanager"):
        logging.getLogger(name).disabled = True
