"""Finds the user's own functions, which goals name as `module:function`."""

import importlib
import os
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

from loopx.errors import BadInput


def load_callable(name: str) -> Callable[..., Any]:
    """Import from this process's path, or else from its working folder."""
    module_name, _, attributes = name.partition(":")
    if not all(part.isidentifier() for part in f"{module_name}.{attributes}".split(".")):
        raise BadInput(f'"{name}" does not name a function. Write "module:function"')
    try:
        found: object = _import(module_name)
    except (Exception, SystemExit) as error:
        raise BadInput(f'"{name}" cannot be imported: {type(error).__name__}: {error}') from error
    for attribute in attributes.split("."):
        found = getattr(found, attribute, None)
    if not callable(found):
        raise BadInput(f'"{name}": the module {module_name} has no function "{attributes}"')
    return found


def _import(module_name: str) -> ModuleType:
    try:
        return importlib.import_module(module_name)
    except ModuleNotFoundError as error:
        if not f"{module_name}.".startswith(f"{error.name}."):
            raise  # It was found, and something that it imports was not.
    # Last on the path, so that a stray file cannot take the place of an installed module.
    if (folder := os.getcwd()) not in sys.path:
        sys.path.append(folder)
    importlib.invalidate_caches()
    return importlib.import_module(module_name)
