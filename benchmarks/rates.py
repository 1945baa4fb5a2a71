"""Measure this processor's rates for the planner: `python -m benchmarks.rates`.

The planner's own are fixed, in `gpupca/backend/cpu.py`, so that a plan does not depend on a machine's load.
`gpupca check-gpu` measures a GPU's.
"""

from benchmarks.process import describe_processor
from gpupca.backend.cpu import Cpu
from gpupca.backend.limits import Resources
from gpupca.check_gpu.run import measure_rates

if __name__ == "__main__":
    print(describe_processor())
    for compiled in (True, False):
        cpu = Cpu(Resources(threads=1), compiled=compiled)
        with cpu.activate():
            for name, rate in measure_rates(cpu, 8000):
                if compiled or name == "sparse":
                    label = name if compiled else "sparse, by SciPy"
                    print(f"{label:18}{rate:.1e}  planned with {getattr(cpu.profile.rates, name):.1e}")
