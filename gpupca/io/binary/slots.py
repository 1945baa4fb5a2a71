"""Which of an AnnData's matrices to read."""

from collections.abc import Iterable

from gpupca.io.binary.encoding import Element
from gpupca.io.layers import choose_layer
from gpupca.messages import say


def holds_x(root: Element) -> bool:
    """anndata 0.12.0 wrote a null element in place of a missing X."""
    return "X" in root and root["X"].attrs.get("encoding-type") != "null"


def choose_slot(
    layer: str | None, name: str, has_x: bool, has_raw: bool, layers: Iterable[str], obsm: Iterable[str]
) -> str:
    """The path within an AnnData of the matrix that `layer` names."""
    slots = ({"X": "X"} if has_x else {}) | {key: f"layers/{key}" for key in layers}
    if has_raw:
        slots["raw/X" if "raw" in slots else "raw"] = "raw/X"
    slots |= {f"obsm/{key}": f"obsm/{key}" for key in obsm}
    if layer is None and has_x:
        return "X"
    if layer == "raw" and "raw/X" in slots:
        say(f"{name}: using the layer named 'raw'. Set `layer` to 'raw/X' for the raw slot instead.")
    if layer is not None and (layer in slots or layer in slots.values()):
        return slots.get(layer, layer)
    raise choose_layer(f"{name} has no X" if layer is None else f"{name} has no layer '{layer}'", slots)


def stored_name(root: Element, slot: str) -> str:
    """Before version 0.7, `raw/X` was `raw.X`."""
    return slot.replace("/", ".") if slot.startswith("raw/") and "raw.X" in root else slot
