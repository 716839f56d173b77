"""The channels that the settings name. A library is imported only if a channel needs it."""

from functools import cache, partial

from loopx.integrations.lark import bot
from loopx.service.notices.channel import Channel
from loopx.service.notices.wording import Letter
from loopx.settings import Settings


@cache
def configured(settings: Settings) -> tuple[Channel, ...]:
    """The channels of this process. Raises BadInput for a URL that Apprise cannot use."""
    channels = []
    if settings.lark_webhook:
        send = partial(_send_to_lark, settings)
        channels.append(Channel("Lark", settings.lark_webhook, send, is_lark=True, is_paced=True))
    if settings.notify:
        from loopx.service.notices import apprise_urls

        channels += apprise_urls.channels(settings.notify)
    return tuple(channels)


def _send_to_lark(settings: Settings, letter: Letter) -> None:
    text = letter.body()
    if letter.in_chat and settings.lark_senders:
        text += f"\n\nOr say to the app:\n{letter.in_chat}"
    bot.send(settings, letter.title, text)
