"""The event dispatcher of Lark's own SDK, without the thousands of API modules that it imports."""

import importlib
import importlib.util
import re
import sys
from pathlib import Path
from types import ModuleType


def load_sdk():
    """The dispatcher's module, whose checks are all the SDK's. Typed events are left out."""
    spec = importlib.util.find_spec("lark_oapi")
    source = Path(spec.origin).with_name("event").joinpath("dispatcher_handler.py").read_text()
    typed_events = ModuleType("typed_events")
    vars(typed_events).update(dict.fromkeys(re.findall(r"\bP2\w+", source), object))
    sys.modules["lark_oapi"] = importlib.util.module_from_spec(spec)
    for name in re.findall(r"^from (lark_oapi\.api\.\S+) import", source, re.MULTILINE):
        sys.modules[name] = typed_events
    return importlib.import_module("lark_oapi.event.dispatcher_handler")
