"""Values among logs that cannot be logs, such as -1000 for log(0) or a row of ages. They would rule a PCA."""

import numpy as np

from gpupca.backend.base import Backend
from gpupca.backend.block import Array, Block
from gpupca.blocks.passes import Sums
from gpupca.errors import InputError
from gpupca.io.dataset import Dataset
from gpupca.messages import count, listing, say
from gpupca.pipeline.engine import Engine
from gpupca.pipeline.values import Inspection

_QUICK_PASS = 2**25  # values; a larger matrix is searched only if its row sample shows any


def genes_to_set_aside(dataset: Dataset, seen: Inspection, engine: Engine, *, as_given: bool) -> np.ndarray:
    """The positions of the genes that have such values. `as_given` only names them."""
    limit, none = seen.values.limit, np.empty(0, np.intp)
    if limit is None:
        return none
    shown = seen.sample.values[np.abs(seen.sample.values) > limit]
    saw_all = seen.sample.n_samples == len(dataset.samples)
    if not shown.size and (saw_all or dataset.matrix.n_stored > _QUICK_PASS):
        return none
    raw = engine.open(dataset.matrix)
    outcome = raw.run("Finding odd values", _add_odd, limit=limit)
    genes = np.flatnonzero(raw.backend.to_host(outcome.sums["odd"]))
    if not genes.size:
        return none
    example = f", such as {shown[np.abs(shown).argmax()]:g}" if shown.size else ""
    fact = f"values too far from the others to be logs{example}"
    names = f"{count(len(genes), 'gene')} with {fact}: {listing(dataset.genes.index[genes])}"
    # A sample on another scale is a fault of that sample, which the checks should see.
    samples = dataset.samples.index[outcome.rows > len(dataset.genes) / 10]
    if len(samples) and (shown > 0).all():
        say(f"These samples hold many {fact}: {listing(samples)}. Were they left unlogged?")
    elif as_given:
        say(f"Kept {names}.")
    elif len(genes) > 0.9 * len(dataset.genes):
        raise InputError(
            f"{dataset.name} has {names}. Replace those values, or set normalize to 'none' to keep them"
        )
    else:
        say(f"Set aside {names}.")
        return genes
    return none


def _add_odd(backend: Backend, block: Block, sums: Sums, limit: float) -> Array:
    xp = backend.xp
    odd = backend.map_values(block, lambda x: backend.cast((xp.abs(x) > limit) & xp.isfinite(x), np.float32))
    sums.add("odd", backend.column_moments(odd)[0])
    return backend.row_sums(odd)
