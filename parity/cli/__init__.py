"""The `parity` command."""

from parity.cli.entry import main

__all__ = ["main"]
