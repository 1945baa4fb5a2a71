"""The error for a file that holds several matrices, when `layer` does not pick one."""

from collections.abc import Collection

from gpupca.errors import InputError
from gpupca.messages import listing


class LayerError(InputError):
    choices: Collection[str] = ()


def choose_layer(problem: str, choices: Collection[str]) -> LayerError:
    """The error for a matrix that is absent or ambiguous."""
    if not choices:
        return LayerError(f"{problem}, and holds no other matrix")
    error = LayerError(f"{problem}. Set `layer` to one of: {listing(choices, most=30)}")
    error.choices = choices
    return error
