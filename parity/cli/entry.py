"""Starts a command, and turns errors that a user can act on into one line and an exit code."""

import gc
import logging
import os
import sys
from typing import TYPE_CHECKING, NoReturn

from parity.cli import diagnose, report, table  # noqa: F401 (they add their commands to the app)
from parity.cli.commands import app
from parity.cli.lookup import declare
from parity.cli.terminal import logging_to_stderr
from parity.errors import UserError

if TYPE_CHECKING:
    from parity.sweep.declaration import Sweep


@logging_to_stderr()
def main(sweep: "Sweep | None" = None) -> NoReturn:
    """With a sweep, the calling script acts as `parity run SCRIPT`, and takes the same options."""
    if sweep is not None:
        from parity.sweep import script

        script.refuse_while_loading("parity.main")
    # A ledger is millions of small objects, and at the default the collector spends seconds going over them.
    gc.set_threshold(500_000)
    arguments = sys.argv[1:]
    try:
        if sweep is not None:
            declare(sys.argv[0], script.repeatable(sweep))
            arguments = ["run", sys.argv[0], *arguments]
        app(arguments, prog_name="parity")
    except UserError as error:
        logging.getLogger("parity").error("Error: %s", error)
        sys.exit(2)
    except BrokenPipeError:
        # The reader, such as `head`, has seen enough. Python would complain again as it flushes.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    sys.exit(0)
