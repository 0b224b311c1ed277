"""Keeps the passwords in a URI out of messages.

Nothing here parses a URI by the standard, because the URIs that cause errors are those that break it: a password
with an unescaped `?`, `/` or `@`, or an address with no scheme.
"""

import re
from urllib.parse import unquote

_SCHEME = re.compile(r"\s*([a-z][a-z0-9+.-]*://)?", re.IGNORECASE)
_SECRET_OPTION = re.compile(r"(?:pass|pwd|secret|token|key|sig|auth|odbc_connect)\w*=([^&]*)", re.IGNORECASE)
_HIDDEN = "***"


def without_secrets(uri: str) -> str:
    """Returns the URI as a message may show it: with no user, password or query."""
    scheme, login, address = _parts(uri)
    if re.search(r"[?#;].*=", login, re.DOTALL):
        # The last @ may end a password or lie in a query's value, so either side of it may be a secret.
        return scheme + _HIDDEN
    return scheme + re.split(r"[?#;]", address)[0]


def redact(text: str, uri: str | None) -> str:
    """Returns a library's message without the URI's secrets, however the library cut them up or escaped them."""
    if not uri:
        return text
    user, colon, password = _parts(uri)[1].partition(":")
    # A user with no password is a token.
    secrets = " ".join([password if colon else user, *_SECRET_OPTION.findall(uri)])
    words = sorted(set(re.findall(r"[^\W_]+", f"{secrets} {unquote(secrets)}")), key=len, reverse=True)
    pieces = text.split(uri)
    if words:
        # A very short word counts only on its own, or it would blot out the whole message.
        pattern = "|".join(word if len(word) > 2 else rf"\b{word}\b" for word in words)
        pieces = [re.sub(pattern, _HIDDEN, unquote(piece), flags=re.IGNORECASE) for piece in pieces]
    return without_secrets(uri).join(pieces)


def _parts(uri: str) -> tuple[str, str, str]:
    """Splits a URI into its scheme, whatever may be a user and password, and the rest."""
    scheme = found[0] if (found := _SCHEME.match(uri)) else ""
    rest = uri.removeprefix(scheme)
    if rest.startswith("/") and ":" not in rest.rpartition("@")[0]:
        # This is a file's path, in which an @ is only a letter.
        return scheme, "", rest
    login, _, address = rest.rpartition("@")
    return scheme, login, address
