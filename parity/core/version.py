"""Which code is running."""

import hashlib
from functools import cache
from pathlib import Path

import parity


@cache
def code_version() -> str:
    """The release and a hash of the source, which tells edited copies apart with or without git."""
    root, source = Path(parity.__file__).parent, hashlib.sha256()
    for path in sorted(root.rglob("*.py")):
        source.update(path.read_bytes())
    return f"{parity.__version__}+{source.hexdigest()[:10]}"
