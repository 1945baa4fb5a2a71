"""Running passes on Dask workers. Each task runs a `LocalRunner` over one partition of the rows."""

from gpupca.blocks.cluster.connection import connect
from gpupca.blocks.cluster.runner import ClusterRunner

__all__ = ["ClusterRunner", "connect"]
