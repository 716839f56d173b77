"""The application that `celery -A loopx` finds."""

from loopx.settings import load_settings
from loopx.workers.application import Application
from loopx.workers.outages import one_line_errors

with one_line_errors():
    app = Application(
        load_settings(),
        imports=("loopx.workers.tasks", "loopx.workers.commands", "loopx.workers.lifecycle"),
    )
