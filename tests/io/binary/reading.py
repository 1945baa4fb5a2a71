import numpy as np

from gpupca.backend.arrays import Csr
from gpupca.io.binary.formats import is_binary, read_binary
from gpupca.io.dataset import ReadOptions


def read(path, **options):
    assert is_binary(path)
    return read_binary(path, ReadOptions(**options))


def values(source, step=7):
    """A source read in blocks, each of which must be valid."""
    n_rows = source.shape[0]
    blocks = [_dense(source.read(start, min(start + step, n_rows))) for start in range(0, n_rows, step)]
    return np.concatenate(blocks) if blocks else np.empty(source.shape)


def _dense(block):
    assert block.dtype.isnative
    if not isinstance(block, Csr):
        return block
    assert block.indices.dtype == block.indptr.dtype == np.int32
    assert block.indptr[0] == 0
    assert block.to_scipy().has_canonical_format
    return block.to_scipy().toarray()


def counts(shape, seed=0):
    return np.random.default_rng(seed).poisson(0.7, shape).astype(np.float32)
