import pytest

from gpupca.api.qc import python_call, shell_command
from gpupca.cli.commands import commands

FLAG = next(flag.opts[0] for flag in commands.commands["qc"].params if flag.name == "client")


@pytest.mark.parametrize("gap", [" ", "="])
def test_the_recorded_command_names_no_machine(gap):
    command = f"gpupca qc a.tsv {FLAG}{gap}tcp://node7:8786 -o /somewhere/qc"
    assert shell_command(command) == f"gpupca qc a.tsv {FLAG}{gap}CLUSTER -o qc"


def test_the_recorded_call_names_no_machine():
    call = python_call("a.tsv", {"client": "tcp://node7:8786"}, {"client": None})
    assert call == "gpupca.qc('a.tsv', client=<cluster>)"
