"""The command line: flags in, exit status out."""

import gc
import io
import signal
import sys
from typing import NoReturn

import click

from gpupca.cli.commands import commands
from gpupca.errors import InputError, RunError
from gpupca.io.storage.files import allow_ending_on

# A scheduler ends a job with SIGTERM, and a closed terminal with SIGHUP.
_ENDING_SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]


def main() -> None:
    """Run the command line, and turn each expected error into a message and an exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # a Windows pipe cannot encode every sample's name
        sys.stdout.reconfigure(errors="backslashreplace")
    for number in _ENDING_SIGNALS:
        if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
            signal.signal(number, _unwind)
    allow_ending_on([signal.SIGINT, *_ENDING_SIGNALS])
    try:
        commands.main(prog_name="gpupca", standalone_mode=False, windows_expand_args=False)
    except click.ClickException as error:
        error.show()
        sys.exit(error.exit_code)
    except InputError as error:
        _fail(error, 2)
    except (RunError, OSError) as error:
        _fail(error, 1)
    except MemoryError as error:
        _fail(f"Out of memory ({error}). Give the job more, or set a lower --memory", 1)
    except (click.Abort, KeyboardInterrupt):
        _fail("Interrupted. No partial output was left", 1)
    finally:
        gc.freeze()  # or Python spends up to 0.4 s collecting the libraries' objects as it exits


def _unwind(*_: object) -> NoReturn:
    """End as for Ctrl-C, which removes temporary files and workers. A repeat must not cut that short."""
    for number in _ENDING_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    raise KeyboardInterrupt


def _fail(message: object, status: int) -> NoReturn:
    click.echo(f"Error: {message}", err=True)
    sys.exit(status)
