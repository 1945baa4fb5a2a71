"""The normalisations. Each is the `METHOD` of the module that has its name in `choices.Normalize`."""

from importlib import import_module

from gpupca.preprocess.normalize.base import Normalization


def normalization_named(name: str) -> type[Normalization] | None:
    """The class of a normalisation; None for "none"."""
    return None if name == "none" else import_module(f"{__name__}.{name}").METHOD
