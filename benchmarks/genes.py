"""Time and memory of reading a whole GTF file, of testing many gene sets, and of writing normalised values.

    python -m benchmarks.genes FOLDER [--scale 0.1]

The inputs are simulated and kept in FOLDER. At scale 1 they take about 2.5 GB.
"""

import argparse
import sys
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
from isal import igzip
from scipy import sparse

from benchmarks.process import GPUPCA, measure

GENES, SAMPLES, SETS, CELLS = 60_000, 100, 30_000, 100_000
TRANSCRIPTS, LINES = 4, 14  # for each gene and for each transcript, about as in GENCODE
TAGS = 'level 2; tag "basic"; transcript_support_level "1"; havana_gene "OTTHUMG00000000961.2"; ' * 3


def write_gtf(path: Path, n_genes: int) -> None:
    with igzip.open(path, "wt", compresslevel=1) if path.suffix == ".gz" else path.open("w") as file:
        for gene in range(n_genes):
            start = f'chr1\tHAVANA\texon\t{gene}\t{gene + 900}\t.\t+\t.\tgene_id "ENSG{gene:011}.5"; '
            about = f'gene_type "protein_coding"; gene_name "GENE{gene}"; {TAGS}\n'
            for transcript in range(gene * TRANSCRIPTS, (gene + 1) * TRANSCRIPTS):
                file.write(f'{start}transcript_id "ENST{transcript:011}.1"; {about}' * LINES)


def write_inputs(folder: Path, scale: float) -> None:
    rng, n_genes = np.random.default_rng(0), int(GENES * scale)
    for name in ("genes.gtf", "genes.gtf.gz"):
        write_gtf(folder / name, n_genes)
    means = rng.lognormal(2, 2, (n_genes, 1)) * rng.lognormal(0, 0.3, (n_genes, SAMPLES))
    ids = [f"ENSG{gene:011}" for gene in range(n_genes)]
    pd.DataFrame(rng.poisson(means), ids).add_prefix("s").to_csv(folder / "counts.tsv", sep="\t")
    with (folder / "sets.gmt").open("w") as file:
        for number, size in enumerate(rng.integers(10, 250, int(SETS * scale))):
            print(f"set{number}", "", *(ids[gene] for gene in rng.choice(n_genes, size)), sep="\t", file=file)
    shape = int(CELLS * scale), 20_000
    columns = (np.arange(1000) * 20 + rng.integers(0, 20, (shape[0], 1000), dtype=np.int8)).astype(np.int32)
    counts = rng.geometric(0.6, columns.size).astype(np.float32)
    cells = sparse.csr_matrix((counts, columns.ravel(), np.arange(shape[0] + 1) * 1000), shape)
    anndata.AnnData(cells[: shape[0] // 10]).write_h5ad(folder / "fewer_cells.h5ad")
    anndata.AnnData(cells).write_h5ad(folder / "cells.h5ad")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--scale", type=float, default=1.0)
    given = parser.parse_args()
    folder = given.folder / f"scale-{given.scale:g}"
    if not (folder / "cells.h5ad").exists():
        folder.mkdir(parents=True, exist_ok=True)
        write_inputs(folder, given.scale)
    jobs = [
        "qc counts.tsv -o qc",
        "qc counts.tsv --annotation genes.gtf -o qc",
        "qc counts.tsv --annotation genes.gtf.gz -o qc",
        "qc counts.tsv --gene-sets sets.gmt -o qc",
        "normalize counts.tsv -o out.tsv",
        "normalize cells.h5ad --memory 500MB -o out.h5ad",
        "normalize fewer_cells.h5ad --memory 500MB -o out.tsv",
    ]
    print("| gpupca | seconds | peak MB |\n|---|---|---|")
    for job in jobs:
        command, *words = job.split()
        paths = [word if word.startswith("-") or word.endswith("MB") else folder / word for word in words]
        run = measure([sys.executable, *GPUPCA, command, *paths])
        if run.status:
            sys.exit(run.output)
        print(f"| `{job}` | {run.seconds:.1f} | {run.host_bytes / 1e6:.0f} |", flush=True)


if __name__ == "__main__":
    main()
