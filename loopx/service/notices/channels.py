"""The channels that the settings name. A library is imported only if a channel needs it."""

from functools import cache, partial

from loopx.service.notices.channel import Channel
from loopx.settings import Settings


@cache
def configured(settings: Settings) -> tuple[Channel, ...]:
    """Raises BadInput for a URL that Apprise cannot use."""
    channels = []
    if settings.lark_webhook:
        from loopx.integrations.lark import bot as lark_bot

        send = partial(lark_bot.send, settings)
        channels.append(Channel("Lark", settings.lark_webhook, send, is_lark=True))
    if settings.notify:
        from loopx.service.notices import apprise_urls

        channels += apprise_urls.channels(settings.notify)
    return tuple(channels)
