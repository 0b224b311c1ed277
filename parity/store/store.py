"""A store's files, in a folder or under an object-store URI."""

import json
import os
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO, cast

from pyarrow import ArrowException, fs

from parity.errors import StoreError, describe
from parity.runs.memo import cache_folder
from parity.runs.run import digest

FORMAT = 1
_MARKER = "store.json"
_DRAFT = ".draft"


class MissingFile(StoreError):
    pass


class Store:
    def __init__(self, location: str | Path) -> None:
        self.location = str(location).strip()
        if not self.location:
            raise StoreError("the store's location is empty: give a folder or a URI")
        with self._blame("open"):
            if "://" in self.location:
                self._files, self._root = fs.FileSystem.from_uri(self.location)
            else:
                self._files, self._root = fs.LocalFileSystem(), str(Path(self.location).expanduser().resolve())
        self.path = Path(self._root) if isinstance(self._files, fs.LocalFileSystem) else None
        if self.path:
            self.location = str(self.path)
            if self.path.is_file():
                raise StoreError(f"the store {self} is a file, not a folder")

    def __reduce__(self) -> tuple[Any, ...]:
        return Store, (self.location,)

    def __str__(self) -> str:
        return str(self.path) if self.path else without_secrets(self.location)

    @property
    def local_folder(self) -> Path:
        """Where the SQLite files of MLflow and Optuna live. SQLite can't work on an object store."""
        folder = self.path or cache_folder() / "stores" / digest(self.identity())
        folder.mkdir(parents=True, exist_ok=True)
        return folder

    def identity(self) -> str | None:
        """The store's own id, or None if nothing was ever run here. Refuses a format from the future."""
        try:
            marker = json.loads(self.read(_MARKER))
            found, identity = int(marker["format"]), str(marker["id"])
        except MissingFile:
            return None
        except (ValueError, KeyError, TypeError):
            raise StoreError(f"{self}/{_MARKER} is damaged: delete it, and the next run writes a new one") from None
        if found > FORMAT:
            raise StoreError(f"the store {self} has format {found}, and this version reads up to {FORMAT}: upgrade")
        return identity

    def create(self) -> None:
        """Only for the holder of the store's lock, since it also clears what a killed writer left."""
        if self.identity() is None:
            self.write(_MARKER, json.dumps({"format": FORMAT, "id": uuid.uuid4().hex}).encode())
        if self.path:
            for draft in self.path.glob(f"*/*{_DRAFT}"):
                draft.unlink(missing_ok=True)

    def sizes(self, folder: str) -> dict[str, int]:
        with self._blame(f"list {folder} in"):
            try:
                found = self._files.get_file_info(fs.FileSelector(self._at(folder), allow_not_found=True))
            except FileNotFoundError:
                # A file was deleted between the listing and the look at its size.
                return self.sizes(folder)
        return {f"{folder}/{f.base_name}": f.size for f in found if f.is_file and not f.base_name.endswith(_DRAFT)}

    def names(self, folder: str) -> list[str]:
        return sorted(self.sizes(folder))

    def exists(self, name: str) -> bool:
        with self._blame(f"look for {name} in"):
            return bool(self._files.get_file_info(self._at(name)).is_file)

    @contextmanager
    def reading(self, name: str) -> Iterator[BinaryIO]:
        # One sequential download, so that a broken connection is never taken for a damaged file.
        with self._blame(f"read {name} from"):
            if self.path:
                file = (self.path / name).open("rb")
            else:
                file = cast(Any, tempfile.TemporaryFile())  # noqa: SIM115
                with self._files.open_input_stream(self._at(name), compression=None) as source:
                    shutil.copyfileobj(source, file, 2**24)
                file.seek(0)
        with file:
            yield file

    def read(self, name: str) -> bytes:
        with self.reading(name) as file:
            return file.read()

    @contextmanager
    def writing(self, name: str) -> Iterator[BinaryIO]:
        """The file appears whole when the block ends, or not at all."""
        folder = (self.path / name).parent if self.path else Path(tempfile.gettempdir())
        draft = folder / f"{uuid.uuid4().hex}{_DRAFT}"
        try:
            with self._blame(f"write {name} to"):
                folder.mkdir(parents=True, exist_ok=True)
                with draft.open("wb") as file:
                    yield file
                    file.flush()
                    os.fsync(file.fileno())
                if self.path:
                    draft.replace(self.path / name)
                    _sync_folder(folder)
                else:
                    fs.copy_files(str(draft), self._at(name), destination_filesystem=self._files, chunk_size=2**24)
        finally:
            with suppress(OSError):
                draft.unlink()

    def write(self, name: str, content: bytes) -> None:
        with self.writing(name) as file:
            file.write(content)

    def delete(self, name: str) -> None:
        with suppress(MissingFile), self._blame(f"delete {name} from"):
            self._files.delete_file(self._at(name))

    def _at(self, name: str) -> str:
        return f"{self._root.rstrip('/')}/{name}"

    @contextmanager
    def _blame(self, action: str) -> Iterator[None]:
        try:
            yield
        except (OSError, ArrowException) as error:
            kind = MissingFile if isinstance(error, FileNotFoundError) else StoreError
            cause = getattr(error, "strerror", None) or describe(error).replace(self.location, "it")
            raise kind(f"can't {action} the store {without_secrets(self.location)}: {cause}") from error


def _sync_folder(folder: Path) -> None:
    """Makes a rename survive a power cut, before the files that it supersedes are deleted."""
    handle = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(handle)
    finally:
        os.close(handle)


def sqlite_uri(path: Path) -> str:
    return f"sqlite:///{path}"


def without_secrets(uri: str) -> str:
    """A URI fit for a message: no user, password or query."""
    scheme, separator, rest = uri.partition("://")
    return f"{scheme}://{rest.partition('?')[0].rpartition('@')[2]}" if separator else uri
