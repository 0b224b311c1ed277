"""The one way in which the package runs a function in a new Python process.

>>> call("builtins:print", "two", "words", capture_output=True, text=True).stdout
'two words\\n'
"""

import subprocess
import sys
from typing import Any

# The arguments leave `sys.argv`, so that a library that reads the command line finds none of ours there.
_PROGRAM = "import pkgutil, sys; _, f, *a = sys.argv; del sys.argv[1:]; pkgutil.resolve_name(f)(*a)"


def start(function: str, *arguments: str, **options: Any) -> "subprocess.Popen[Any]":
    """Starts a process that calls `function`, named as "module:function", with these arguments.

    The options are those of `subprocess.Popen`. Any user of the machine can read the arguments, so a password
    belongs in the environment or on the input.
    """
    return subprocess.Popen(_command(function, arguments), **options)


def call(function: str, *arguments: str, **options: Any) -> "subprocess.CompletedProcess[Any]":
    """Does as `start` does, and waits for the end. The options are those of `subprocess.run`."""
    return subprocess.run(_command(function, arguments), **options)


def _command(function: str, arguments: tuple[str, ...]) -> list[str]:
    # Without -P, a user's random.py in the working folder would be imported in place of the standard library's.
    return [sys.executable, "-P", "-c", _PROGRAM, function, *arguments]
