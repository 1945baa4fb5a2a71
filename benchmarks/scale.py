"""Workers, memory budgets and very large inputs: `python -m benchmarks.scale --help`."""

import logging
import sys
import tempfile
import time
from pathlib import Path

import click
import h5py
import numpy as np
import pandas as pd

import gpupca
from benchmarks.data import Data, made
from benchmarks.process import GPUPCA, Run, flags, measure
from gpupca.check_gpu.data import gene_names

_VARIABLE_GENES = Data(100_000, 2000, 0.16)
_ALL_GENES = Data(100_000, 20_000, 0.095, logged=False)


@click.group(chain=True)
def main() -> None:
    """Large files repeat a smaller matrix, whose components they must therefore have."""


@main.command()
def workers() -> None:
    """One and two workers of one thread, on a million cells."""
    from distributed import Client, LocalCluster

    path, seconds = _repeated(_VARIABLE_GENES, 10), {}
    for count in (1, 2):
        settings = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
        with LocalCluster(n_workers=count, **settings) as cluster, Client(cluster) as client:
            seconds[count] = min(_timed(gpupca.pca, path, client=client, device="cpu")[1] for _ in range(2))
        click.echo(f"{count} worker(s): {seconds[count]:.1f} s")
    click.echo(f"=> {seconds[1] / seconds[2]:.2f}x; target 1.7x")


@main.command()
def memory() -> None:
    """Files of 5, 10 and 20 times the memory budget."""
    for times in (5, 10, 20):
        _pca_of_repeats(_VARIABLE_GENES, times, {"memory": "250MB", "device": "cpu"})


@main.command()
def beyond_int32() -> None:
    """A file of more than 2^31 stored counts."""
    _pca_of_repeats(_ALL_GENES, 11, {"normalize": "lognorm", "top_genes": 2000}, narrow=True)


@main.command()
def gpu() -> None:
    """Ten million cells within 8 GB on the host and on the GPU."""
    _pca_of_repeats(_VARIABLE_GENES, 100, {"memory": "8GB", "gpu_memory": "8GB", "device": "gpu"})


@main.command()
def bulk() -> None:
    """Each normalisation of 2,000, 5,000 and 20,000 samples of 20,000 genes, and placing as many new ones."""
    logging.getLogger("gpupca").setLevel(logging.WARNING)
    rng = np.random.default_rng(0)
    means = np.exp(rng.normal(3, 2, 20_000) + rng.normal(0, 0.3, (20, 20_000)))
    depths = rng.uniform(0.5, 2, (250, 1))
    drawn = [rng.poisson(rng.gamma(8, group / 8, (250, 20_000)) * depths).astype(np.int32) for group in means]
    for n_samples in (2000, 5000, 20_000):
        counts = np.concatenate((drawn * 4)[: n_samples // 250])
        for name in ("log2", "vst", "logcpm"):
            runs = [_timed(gpupca.pca, counts, normalize=name, top_genes=500, device="cpu") for _ in range(2)]
            fitting, placing = (
                min(run[1] for run in runs),
                _timed(runs[0][0].project, counts, device="cpu")[1],
            )
            click.echo(f"{n_samples:,} samples, {name}: pca {fitting:.2f} s, project {placing:.2f} s")


def _timed(function, *arguments, **keywords):
    start = time.perf_counter()
    return function(*arguments, **keywords), time.perf_counter() - start


def _pca_of_repeats(data: Data, times: int, options: dict, narrow: bool = False) -> None:
    path = _repeated(data, times, narrow)
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder) / "pca.h5ad"
        run: Run = measure(
            [sys.executable, *GPUPCA, "pca", path, *flags(options), "-o", output], watch_card=True
        )
        if run.status:
            raise click.ClickException(run.output)
        result = gpupca.load(output)
    n_rows, genes = len(result.samples), result.model.used.tolist()
    once = gpupca.pca(data.matrix(), normalize=options.get("normalize"), genes=genes, precision="float64")
    error = np.abs(result.variance * (n_rows - 1) / (once.variance * (data.n_rows - 1) * times) - 1).max()
    click.echo(
        f"{n_rows:,} cells, file {path.stat().st_size / 1e9:.1f} GB: {run.seconds:.1f} s, host "
        f"{run.host_bytes / 1e6:.0f} MB "
        f"(scores {result.scores.nbytes / 1e6:.0f} MB, tables "
        f"{result.samples.memory_usage(deep=True).sum() / 1e6:.0f} MB), "
        f"GPU {run.device_bytes / 1e6:.0f} MB, {result.method.solver}, {result.method.passes} "
        f"passes, variances {error:.0e}"
    )


def _repeated(data: Data, times: int, narrow: bool = False) -> Path:
    def write(path: Path) -> None:
        from anndata.io import write_elem

        matrix = data.matrix()
        values, indices = (
            part.astype(np.uint16) if narrow else part for part in (matrix.data, matrix.indices)
        )
        with h5py.File(path, "w") as file:
            group = file.create_group("X")
            group.attrs.update({"encoding-type": "csr_matrix", "shape": (data.n_rows * times, data.n_genes)})
            group["indptr"] = np.append(0, np.tile(np.diff(matrix.indptr), times).cumsum(dtype=np.int64))
            for name, part in (("data", values), ("indices", indices)):
                stored = group.create_dataset(name, (matrix.nnz * times,), part.dtype, chunks=(2**16,))
                for start in range(0, stored.size, matrix.nnz):
                    stored[start : start + matrix.nnz] = part
            write_elem(file, "obs", pd.DataFrame(index=pd.RangeIndex(data.n_rows * times).astype(str)))
            write_elem(file, "var", pd.DataFrame(index=gene_names(data.n_genes)))

    return made(f"{data.stem}-times{times}.h5ad", write)


if __name__ == "__main__":
    main()
