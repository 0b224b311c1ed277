"""A store's files, in a folder or under an object-store URI."""

import errno
import json
import logging
import os
import shutil
import tempfile
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO, TypeVar, cast
from urllib.parse import quote

import tenacity
from pyarrow import ArrowException, fs

from parity.core.disk_cache import cache_subfolder
from parity.core.run import digest
from parity.errors import StoreError, describe
from parity.store.passwords import redact, without_secrets

log = logging.getLogger(__name__)
Answer = TypeVar("Answer")
FORMAT = 2
# Holds the files that were found damaged.
DAMAGED = "damaged"
_MARKER = "store.json"
_DRAFT = ".draft"
# Each of these sends S3 requests to a server other than AWS.
ENDPOINT_VARIABLES = ("AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3")


class MissingFile(StoreError):
    pass


class Store:
    def __init__(self, location: str | Path, patience: float = 0.0) -> None:
        self.location = str(location).strip()
        # For how many seconds an object store that fails is tried again.
        self.patience = patience
        if not self.location:
            raise StoreError("the store's location is empty: give a folder or a URI")
        self.path: Path | None = None
        with self._blame("open"):
            if "://" in self.location:
                if "endpoint_override=" in self.location or any(map(os.environ.get, ENDPOINT_VARIABLES)):
                    # This is not AWS, so AWS's library mustn't ask the cloud's metadata address for keys or a region.
                    os.environ.setdefault("AWS_EC2_METADATA_DISABLED", "true")
                self._files, self._root = self._patiently(lambda: fs.FileSystem.from_uri(self.location))
            else:
                self._files, self._root = fs.LocalFileSystem(), os.path.realpath(os.path.expanduser(self.location))
            if isinstance(self._files, fs.S3FileSystem):
                self._files = _with_time_limits(self._files)
            if isinstance(self._files, fs.LocalFileSystem):
                self.path = Path(self._root)
                self.location = str(self.path)
                if self.path.is_file():
                    raise StoreError(f"the store {self} is a file, not a folder")

    def __reduce__(self) -> tuple[Any, ...]:
        return Store, (self.location, self.patience)

    def __str__(self) -> str:
        return without_secrets(self.location) if "://" in self.location else self.location

    @property
    def local_folder(self) -> Path:
        """Where the SQLite files of MLflow and Optuna live. SQLite can't work on an object store."""
        if not self.path:
            # A copy of a store has the same id, and must not share the original's databases.
            return cache_subfolder("stores", digest(self.identity(), str(self).rstrip("/")))
        self.path.mkdir(parents=True, exist_ok=True)
        return self.path

    def identity(self) -> str | None:
        """The store's own id, or None if nothing was ever run here. Refuses a format from the future."""
        return self._marker()[1]

    def _marker(self) -> tuple[int, str | None]:
        try:
            marker = json.loads(self.read(_MARKER))
            found, identity = int(marker["format"]), str(marker["id"])
        except MissingFile:
            return 0, None
        except (ValueError, KeyError, TypeError):
            raise StoreError(f"{self}/{_MARKER} is damaged: delete it, and the next run writes a new one") from None
        if found > FORMAT:
            raise StoreError(f"the store {self} has format {found}, and this version reads up to {FORMAT}: upgrade")
        return found, identity

    def create(self) -> None:
        """Only for the holder of the store's lock, since it also clears what a killed writer left."""
        if self.identity() is None:
            self.upgrade()
        if self.path:
            for draft in self.path.glob(f"*/{'[0-9a-f]' * 32}{_DRAFT}"):
                draft.unlink(missing_ok=True)

    def upgrade(self) -> None:
        """Marks the store as having this format. Call it before writing a record, which older versions can't read.

        Each file of format 1 is also a file of format 2, so this one atomic write is the whole migration.
        """
        found, identity = self._marker()
        if found < FORMAT:
            self.write(_MARKER, json.dumps({"format": FORMAT, "id": identity or uuid.uuid4().hex}).encode())

    def sizes(self, folder: str) -> dict[str, int]:
        with self._blame(f"list {folder} in"):
            selector = fs.FileSelector(self._at(folder), allow_not_found=True)
            try:
                found = self._patiently(lambda: self._files.get_file_info(selector))
            except FileNotFoundError:
                # A file was deleted between the listing and the look at its size.
                return self.sizes(folder)
        return {f"{folder}/{f.base_name}": f.size for f in found if f.is_file and not f.base_name.endswith(_DRAFT)}

    def names(self, folder: str) -> list[str]:
        return sorted(self.sizes(folder))

    def exists(self, name: str) -> bool:
        with self._blame(f"look for {name} in"):
            return bool(self._patiently(lambda: self._files.get_file_info(self._at(name))).is_file)

    @contextmanager
    def reading(self, name: str) -> Iterator[BinaryIO]:
        with self._blame(f"read {name} from"):
            file = (self.path / name).open("rb") if self.path else self._patiently(lambda: self._download(name))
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
                    if self.path:
                        file.flush()
                        os.fsync(file.fileno())
                if self.path:
                    draft.replace(self.path / name)
                    _sync_folder(folder)
                else:
                    self._patiently(lambda: self._upload(draft, name))
        finally:
            with suppress(OSError):
                draft.unlink()

    def write(self, name: str, content: bytes) -> None:
        with self.writing(name) as file:
            file.write(content)

    def delete(self, name: str) -> None:
        with suppress(MissingFile), self._blame(f"delete {name} from"):
            self._patiently(lambda: self._files.delete_file(self._at(name)))

    def set_aside(self, name: str) -> None:
        """Moves a file into the folder of damaged files. A process that has it open goes on writing to it there."""
        target = self._at(f"{DAMAGED}/{name.rpartition('/')[2]}")
        with suppress(MissingFile), self._blame(f"set {name} aside in"):
            if self.path:
                (self.path / DAMAGED).mkdir(exist_ok=True)
            self._patiently(lambda: self._files.move(self._at(name), target))

    def _download(self, name: str) -> BinaryIO:
        """Whole and in order, so that a broken connection is never taken for a damaged file."""
        with ExitStack() as on_error:
            file = on_error.enter_context(tempfile.TemporaryFile())
            try:
                with self._files.open_input_stream(self._at(name), compression=None) as source:
                    shutil.copyfileobj(source, file, 2**24)
            except OSError as error:
                # Arrow has no class for a file that is deleted between its opening and its reading.
                if "NO_SUCH_KEY" in str(error):
                    raise FileNotFoundError(name) from error
                raise
            on_error.pop_all()
        file.seek(0)
        return cast(BinaryIO, file)

    def _upload(self, draft: Path, name: str) -> None:
        fs.copy_files(str(draft), self._at(name), destination_filesystem=self._files, chunk_size=2**24)

    def _patiently(self, request: Callable[[], Answer]) -> Answer:
        """Sits out an object store's outage. A disk that fails won't mend itself, so that is raised at once."""
        if self.path:
            return request()

        def warn(state: tenacity.RetryCallState) -> None:
            if state.attempt_number == 1 and state.outcome:
                cause = redact(str(state.outcome.exception()), self.location)
                log.warning("The store %s fails; trying for up to %.0f s more. (%s)", self, self.patience, cause)

        outage = tenacity.retry_if_exception_type(OSError) & tenacity.retry_if_not_exception_type(FileNotFoundError)
        stop, wait = tenacity.stop_after_delay(self.patience), tenacity.wait_fixed(1)
        return tenacity.Retrying(retry=outage, stop=stop, wait=wait, before_sleep=warn, reraise=True)(request)

    def _at(self, name: str) -> str:
        return f"{self._root.rstrip('/')}/{name}"

    @contextmanager
    def _blame(self, action: str) -> Iterator[None]:
        try:
            yield
        except (OSError, ArrowException) as error:
            kind = MissingFile if isinstance(error, FileNotFoundError) else StoreError
            cause = getattr(error, "strerror", None) or describe(error).replace(self.location, "it")
            if "://" not in self.location:
                raise kind(f"can't {action} the store {self}: {cause}") from error
            # Not chained, because a traceback would print the library's own message with the URI's password in it.
            raise kind(f"can't {action} the store {self}: {redact(cause, self.location)}") from None


def _with_time_limits(files: fs.S3FileSystem) -> fs.S3FileSystem:
    """Left alone, Arrow tries a silent server thirty times in one call, during which no signal is handled."""
    # A URI can't give these options, and only pickling tells the ones that it did give.
    _, (options,) = files.__reduce__()
    limits = {"connect_timeout": 3, "request_timeout": 20, "retry_strategy": fs.AwsStandardS3RetryStrategy(2)}
    return fs.S3FileSystem(**options | limits)


def _sync_folder(folder: Path) -> None:
    """Makes a rename survive a power cut, before the files that it supersedes are deleted."""
    handle = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(handle)
    except OSError as error:
        # Some network and virtual machines' file systems can't sync a folder.
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):
            raise
    finally:
        os.close(handle)


def sqlite_uri(path: Path) -> str:
    """Escaped: SQLAlchemy reads ? and % in a path as part of the URI, and Optuna reads braces as a template."""
    return f"sqlite:///{quote(str(path))}"
