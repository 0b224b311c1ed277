"""Large blocks of bytes, such as a script's data, which each process is sent only once."""

import hashlib
import io
import pickle
from collections.abc import Callable
from typing import Any, NamedTuple


class Blob(NamedTuple):
    key: str
    # Anything with the buffer protocol.
    content: Any

    @staticmethod
    def of(content: memoryview) -> "Blob":
        return Blob(hashlib.sha256(content).hexdigest(), content)

    def __reduce__(self) -> tuple[Any, ...]:
        return Blob, (self.key, bytes(self.content))


def dumps(value: object, send: Callable[[Blob], tuple[Any, ...]], pickler: Any = pickle.Pickler) -> bytes:
    """Pickles `value`. In the place of each blob goes `send(blob)`: a function and its arguments, which fetch it."""

    class Sending(pickler):
        def reducer_override(self, each: object) -> Any:
            if isinstance(each, Blob):
                return send(each)
            return getattr(super(), "reducer_override", lambda _: NotImplemented)(each)

    Sending(file := io.BytesIO()).dump(value)
    return file.getvalue()
