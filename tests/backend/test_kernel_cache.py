"""The cache of compiled kernels, when the disk fails or two jobs fill it at once."""

import importlib.util
import sys

import numba
import pytest

from gpupca.backend.kernel_cache import KernelCache


@pytest.fixture
def new_job(tmp_path, monkeypatch):
    """Gives a kernel as a new process would have it: nothing compiled, and one cache on disk."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "cache"))
    (tmp_path / "halving.py").write_text("def halved(x):\n    return x // 2\n")
    spec = importlib.util.spec_from_file_location("halving", tmp_path / "halving.py")
    module = importlib.util.module_from_spec(spec)
    monkeypatch.setitem(sys.modules, "halving", module)
    spec.loader.exec_module(module)

    def kernel():
        compiled = numba.njit(module.halved)
        compiled._cache = KernelCache(module.halved)
        return compiled

    return kernel


def test_jobs_that_compile_other_signatures_share_no_file(new_job, tmp_path):
    assert (new_job()(7), new_job()(9.0)) == (3, 4.0)
    assert len([path for path in (tmp_path / "cache").rglob("*") if path.is_file()]) == 2
    later = new_job()
    assert (later(9.0), later(7)) == (4.0, 3)
    assert not later.stats.cache_misses


def test_a_file_that_was_cut_short_is_made_again(new_job, tmp_path):
    new_job()(7)
    (stored,) = (tmp_path / "cache").rglob("*.nbc")
    stored.write_bytes(stored.read_bytes()[:100])
    assert new_job()(7) == 3
    assert stored.stat().st_size > 100


def test_a_full_disk_costs_only_the_cache(new_job, monkeypatch):
    def over_quota(*_):
        raise OSError(122, "Disk quota exceeded")

    kernel = new_job()
    monkeypatch.setattr("numba.core.caching.IndexDataCacheFile._open_for_write", over_quota)
    assert kernel(7) == 3
