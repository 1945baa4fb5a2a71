"""The errors that users see without a traceback."""

import importlib
from types import ModuleType


class InputError(ValueError):
    """Something is wrong with what the caller gave. The command line exits with status 2."""


class UnknownKeywordError(InputError, TypeError):
    """A misspelt keyword, which Python itself reports as a `TypeError`."""


class RunError(RuntimeError):
    """Good input could not be processed here. The command line exits with status 1."""


class ConvergenceError(RunError):
    """A solver did not reach the accuracy contract."""


def require(module: str, *, package: str, purpose: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise InputError(f"{purpose} needs {package}: pip install '{package}'") from error
