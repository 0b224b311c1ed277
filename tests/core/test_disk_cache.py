"""Whatever is left in the cache folder, an answer is the right one."""

import os

import pytest

from parity.core.disk_cache import cache_folder, cache_subfolder, remembered

JUNK = {
    "other JSON": lambda path: path.write_text("{}"),
    "empty": lambda path: path.write_bytes(b""),
    "binary": lambda path: path.write_bytes(b"\xff\x00\n\xfe"),
    "folder": lambda path: (path / "inner").mkdir(parents=True),
    "pipe": os.mkfifo,
    "broken link": lambda path: path.symlink_to(path.parent / "no" / "where"),
}


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))


@pytest.mark.parametrize("junk", JUNK)
def test_junk_in_the_place_of_any_file_is_found_out_again(junk):
    assert remembered("question", lambda: [1.5]) == remembered("question", lambda: [0]) == [1.5]
    [answer] = cache_folder().glob("*.json")
    for path in (answer, answer.with_name(f"{answer.name}.lock")):
        path.unlink(missing_ok=True)
        JUNK[junk](path)
    assert remembered("question", lambda: [2.5]) == remembered("question", lambda: [0]) == [2.5]


def test_a_changed_digit_is_noticed():
    remembered("question", lambda: 1.5)
    [answer] = cache_folder().glob("*.json")
    answer.write_bytes(answer.read_bytes().replace(b"1.5", b"9.5"))
    assert remembered("question", lambda: 1.5) == 1.5


def test_a_file_in_the_place_of_a_folder_gives_way():
    (cache_folder() / "stores").write_text("{}")
    assert cache_subfolder("stores", "one").is_dir()
