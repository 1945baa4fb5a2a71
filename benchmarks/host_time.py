"""The time that a job spends before its first pass and after its last, which no GPU shortens.

`python -m benchmarks.host_time ARGUMENTS` runs the gpupca command, and prints the time between those.
"""

import time
from collections.abc import Callable
from unittest.mock import patch

from gpupca.blocks.local import LocalRunner
from gpupca.cli import main


def seconds_in_passes(job: Callable[[], object]) -> float:
    real, marks = LocalRunner.run, []

    def run(*arguments):
        marks.append(time.perf_counter())
        outcome = real(*arguments)
        marks.append(time.perf_counter())
        return outcome

    with patch.object(LocalRunner, "run", run):
        job()
    return marks[-1] - marks[0]


if __name__ == "__main__":
    print(seconds_in_passes(main))
