"""The relay that carries files between workers and a store that they can't see, on a real private Ray."""

import subprocess
import sys

SCRIPT = """
import hashlib, os, sys, tracemalloc
from dataclasses import replace

from parity.store.lock import claim
from parity.store.store import MissingFile, Store
from parity.integrations.ray import cluster, relay
import ray

# More than the object store of a private Ray holds.
CHUNKS = 16

def as_a_worker(files):
    sent, received, block = hashlib.sha256(), hashlib.sha256(), os.urandom(relay.CHUNK_BYTES // 8 + 1)
    tracemalloc.start()
    with files.writing("checkpoints/big") as file:
        for number in range(8 * CHUNKS):
            file.write(block[number:]), sent.update(block[number:])
    with files.reading("checkpoints/big") as file:
        while part := file.read(2**20):
            received.update(part)
    assert received.digest() == sent.digest()
    assert tracemalloc.get_traced_memory()[1] < 6 * relay.CHUNK_BYTES

    try:
        with files.writing("checkpoints/big") as file:
            file.write(b"half")
            raise ZeroDivisionError
    except ZeroDivisionError:
        pass
    try:
        with files.reading("checkpoints/none"):
            raise AssertionError
    except MissingFile:
        pass
    with files.writing("checkpoints/empty"):
        pass
    assert files.names("checkpoints") == ["checkpoints/big", "checkpoints/empty"]
    files.delete("checkpoints/empty")

    # The connection breaks after a call has run, once in an upload and once in a download.
    call, breaks = files._call, {"write", "read"}
    def unsteady(method, *arguments):
        answer = call(method, *arguments)
        if method in breaks:
            breaks.remove(method)
            raise ray.exceptions.ActorUnavailableError("connection reset", None)
        return answer
    files._call = unsteady
    with files.writing("weights/small") as file:
        file.write(b"once")
    with files.reading("weights/small") as file:
        assert file.read() == b"once" and not breaks

    # As if this worker died in the middle of an upload.
    files._call("write", files._call("open", "checkpoints/half", True), b"half")
    return sent.hexdigest()

store, copy = Store(sys.argv[1] + "/store"), Store(sys.argv[1] + "/copy")
with claim(store, "test"), cluster.connect(store), relay.relaying(store) as route:
    copy.write("store.json", store.read("store.json"))
    kind = ray.remote(lambda files: type(files).__name__)
    blind = replace(route, location=copy.location)
    assert ray.get([kind.remote(route), kind.remote(blind)]) == ["Store", "_Relayed"]
    digest = ray.get(ray.remote(as_a_worker).remote(blind))
    assert hashlib.sha256(store.read("checkpoints/big")).hexdigest() == digest
"""


def test_files_pass_whole_and_in_bounded_memory_to_a_store_that_a_worker_cannot_see(tmp_path):
    done = subprocess.run([sys.executable, "-c", SCRIPT, tmp_path], capture_output=True, text=True, timeout=400)
    assert done.returncode == 0, done.stderr
    assert [path.name for path in tmp_path.glob("*/checkpoints/*")] == ["big"]
