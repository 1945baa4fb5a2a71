"""What planning assumes of a GPU. It needs no CuPy, so a job can be priced before CUDA has started."""

from dataclasses import replace

from gpupca.backend.base import DOUBLE, HALF, SINGLE, Profile, Rates
from gpupca.backend.cpu import CORE_RATES
from gpupca.backend.limits import Resources

# For cards whose float64 is about as quick as their float32. They follow the times of the bare operations on
# an H100, except `sparse` and `prepare`, which are estimated from its bandwidths.
DATA_CENTRE_RATES = Rates(
    square=4e-14,
    thin=4e-14,
    sparse=3e-12,
    pair=None,
    touch=1.6e-12,
    read=CORE_RATES.read,
    prepare=6e-11,
    eigh=9e-13,
    full_eigh_up_to=1200,
    half=2.4e-15,
    scatter=1.9e-11,
    launch=1e-5,
    stall=1e-4,
    eigh_row=1e-5,
)
# For all others. These are estimated from the data sheet of an L4, whose float64 is 64 times slower.
CONSUMER_RATES = replace(
    DATA_CENTRE_RATES,
    square=1.5e-13,
    thin=1.5e-13,
    sparse=8e-12,
    touch=1.6e-11,
    prepare=4e-10,
    eigh=2e-11,
    full_eigh_up_to=700,
    half=3e-14,
    scatter=4.3e-11,
    slow_double=4.5e-12,
)
_BLOCK_VALUES = 2**24
_BLOCK_ENTRIES = 2**28


def gpu_profile(name: str, rates: Rates, memory: int, resources: Resources) -> Profile:
    """Make the profile of a card with these rates and a budget of `memory` bytes."""
    return Profile(
        kind="gpu",
        hardware=name,
        rates=rates,
        precisions=(HALF, SINGLE, DOUBLE) if rates.slow_double else (HALF, DOUBLE),
        threads=resources.thread_count(),
        compute_threads=1,
        memory=memory,
        host_memory=resources.memory_budget(),
        block_values=_BLOCK_VALUES,
        block_entries=_BLOCK_ENTRIES,
    )
