"""What is timed on the CPU: one Python call on data in memory, or a whole process on a file."""

from dataclasses import dataclass, field
from functools import partial

from benchmarks.data import WRITERS, Data

CPU_PEERS = ("scanpy", "scanpy covariance_eigh", "scranpy")
_ITERATIVE = ("scanpy", "scranpy")
DENSE_PEERS = ("scanpy", "scanpy covariance_eigh", "scikit-learn full")
CELLS = {"normalize": "lognorm", "top_genes": 2000}


@dataclass(frozen=True)
class Workload:
    title: str
    data: Data | None  # None for the airway study
    peers: tuple[str, ...] = _ITERATIVE
    options: dict = field(default_factory=dict)  # gpupca's keywords
    target: float = 2
    memory_target: float | None = None  # the most of the fastest peer's peak that gpupca may take

    @property
    def is_process(self) -> bool:
        return self.data is None or self.data.form in WRITERS

    @property
    def n_comps(self) -> int:
        return self.options.get("n_comps") or min(50, self.data.n_rows - 1)


def _file(title, n_cells, form, peers=CPU_PEERS[:1], options=CELLS, **more) -> Workload:
    return Workload(title, Data(n_cells, 20_000, 0.095, form=form, logged=False), peers, options, **more)


CPU = {
    "C1": Workload("500k x 2,000 CSR", Data(500_000, 2000, 0.16), CPU_PEERS[:1], target=15),
    "C2": Workload("100k x 2,000 CSR", Data(100_000, 2000, 0.16), CPU_PEERS, target=5),
    "C3": Workload("100k x 20,000 CSR", Data(100_000, 20_000, 0.095), target=10),
    "C4": _file("gzip h5ad, 100k x 20,000", 100_000, "gzip.h5ad", target=5),
    "C5": Workload("QC report, airway", None, ("DESeq2",), target=5),
}
WIDE = {
    "1%": Workload("50k x 5,000, 1% dense", Data(50_000, 5000, 0.01)),
    "50%": Workload("30k x 1,000, 50% dense", Data(30_000, 1000, 0.5)),
    "small": Workload("2,700 x 2,000, 9% dense", Data(2700, 2000, 0.09), (*_ITERATIVE, "scanpy float64")),
    "30k-genes": Workload("5,000 x 30,000, 3% dense", Data(5000, 30_000, 0.03)),
    "2M": Workload("2M x 500, 5% dense", Data(2_000_000, 500, 0.05), CPU_PEERS[1:2]),
    "k2": Workload("30k x 3,000, 2 components", Data(30_000, 3000, 0.12), options={"n_comps": 2}),
    "k200": Workload(
        "30k x 3,000, 200 components", Data(30_000, 3000, 0.12), CPU_PEERS[:1], {"n_comps": 200}
    ),
    "flat": Workload("20k x 6,000, only noise", Data(20_000, 6000, 0.05, flat=True)),
    "float64": Workload("30k x 3,000, float64", Data(30_000, 3000, 0.12, dtype="float64")),
    "integers": Workload("30k x 3,000, int32", Data(30_000, 3000, 0.12, dtype="int32", logged=False)),
    "clipped": Workload(
        "30k x 3,000, scaled and clipped",
        Data(30_000, 3000, 0.12),
        CPU_PEERS[:1],
        {"scale": True, "max_value": 10},
    ),
    "csc": Workload("30k x 3,000 CSC", Data(30_000, 3000, 0.12, form="csc")),
    "tall": Workload(
        "50k x 1,000 dense", Data(50_000, 1000, 1), (*DENSE_PEERS[:2], "scanpy covariance_eigh float64")
    ),
    "square": Workload("6,000 x 8,000 dense", Data(6000, 8000, 1)),
    "800": Workload("800 x 30,000 dense", Data(800, 30_000, 1), (*DENSE_PEERS[::2], "scanpy float64")),
    "12": Workload("12 x 30,000 dense", Data(12, 30_000, 1, dtype="float64"), DENSE_PEERS[::2], target=1),
}
FILES = {
    "plain": _file("plain h5ad, 20k x 20,000", 20_000, "plain.h5ad"),
    "csc-file": _file("CSC h5ad, 20k x 20,000", 20_000, "csc.h5ad"),
    "zarr": _file("Zarr, 20k x 20,000", 20_000, "store.zarr"),
    "10x": _file("Cell Ranger h5, 20k x 20,000", 20_000, "10x.h5"),
    "loom": _file("loom, 20k x 20,000", 20_000, "tiles.loom"),
    "text": Workload(
        "1 GB CSV, 20,000 genes x 7,000",
        Data(7000, 20_000, 1, form="table.csv"),
        CPU_PEERS[1:2],
        {"top_genes": 2000},
    ),
}
_VARIABLE, _COUNTS = Data(100_000, 2000, 0.16), Data(100_000, 20_000, 0.095, logged=False)
_atlas = partial(
    Workload, peers=("scanpy atlas", "scanpy atlas covariance_eigh"), target=5, memory_target=0.5
)
ATLAS = {
    "regress": _atlas(
        "100k x 2,000, two covariates removed", _VARIABLE, options={"regress_out": ["total", "mito"]}
    ),
    "batch-key": _atlas(
        "100k x 20,000, genes ranked in 8 batches", _COUNTS, options=CELLS | {"batch_key": "batch"}
    ),
    "pearson": _atlas("100k x 20,000, Pearson residuals", _COUNTS, options=CELLS | {"normalize": "pearson"}),
    "200-batches": Workload(
        "100k x 2,000, 200 batches removed",
        _VARIABLE,
        ("plain PCA",),
        {"regress_out": ["donor"]},
        target=1 / 1.5,
    ),
}
GROUPS = {"cpu": CPU, "wide": WIDE, "files": FILES, "atlas": ATLAS}
WORKLOADS = CPU | WIDE | FILES | ATLAS
