"""No spelling of a password in a URI reaches a message."""

import re
import traceback
from urllib.parse import quote

import pytest

from parity.errors import UserError
from parity.integrations.mlflow import ui
from parity.store.passwords import redact, without_secrets
from parity.store.store import Store

PASSWORDS = [f"hunter{mark}xyzzy" for mark in ("", "?", "?a=", "#", "/", "@", ":", "://", "%3F", " ", ";", "[", "\n")]
FORMS = ["http://me:{}@127.0.0.1:9/a", "me:{}@127.0.0.1:9", "//me:{}@127.0.0.1", "postgresql://127.0.0.1/d?password={}"]


def is_clean(text):
    return "hunter" not in text.lower() and "xyzzy" not in text.lower()


def test_neither_the_uri_nor_a_librarys_version_of_it_shows_a_password():
    for password in PASSWORDS:
        for uri in (form.format(password) for form in FORMS):
            assert is_clean(without_secrets(uri)), uri
            assert is_clean(
                redact(f"{uri} {uri!r} {quote(uri)} {uri.upper()} port {re.split('[?#/@]', password)[0]}", uri)
            ), uri


@pytest.mark.parametrize("uri", ["http://127.0.0.1:5000/a", "sqlite:////home/me@lab/mlflow.db", "databricks"])
def test_a_uri_with_no_secret_stays_as_it_is(uri):
    assert without_secrets(uri) == uri and redact(f"no home at {uri}", uri) == f"no home at {uri}"


@pytest.mark.parametrize("uri", ["me:hunter?xyzzy@127.0.0.1:9", "sqlite://me:hunter@xyzzy:a@127.0.0.1:b/c"])
def test_the_uis_error_and_its_traceback_show_no_password(tmp_path, uri, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("os.environ", {})
    with pytest.raises(UserError, match="can't reach MLflow") as caught:
        ui.link(Store(tmp_path), uri, "sweep", 5000)
    assert is_clean("".join(traceback.format_exception(caught.value))) and not list(tmp_path.iterdir())


def test_a_stores_error_and_its_traceback_show_no_password():
    uri = "nonsense://me:hunter?xyzzy@bucket/store"
    with pytest.raises(UserError, match="can't open the store nonsense://bucket/store") as caught:
        Store(uri)
    assert is_clean("".join(traceback.format_exception(caught.value)))
