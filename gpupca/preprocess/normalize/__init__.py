"""The normalisations. Each is the `METHOD` of the module that has its name in `choices.Normalize`."""

from importlib import import_module

from gpupca.errors import InputError
from gpupca.preprocess.normalize.base import Normalization


def normalization_named(name: str) -> type[Normalization] | None:
    """The class of a normalisation; None for "none"."""
    return None if name == "none" else import_module(f"{__name__}.{name}").METHOD


def check_target_sum(target_sum: float | None, name: str) -> None:
    """Refuse the option `target_sum` unless the normalisation of that name takes it."""
    if target_sum is not None and not ((method := normalization_named(name)) and method.scales_to_target):
        raise InputError(f"target_sum belongs to normalize 'lognorm', and this run uses '{name}'")
