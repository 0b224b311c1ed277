"""Finds the name that a person means by a word, whatever its case and punctuation, without ever guessing."""

import re
import unicodedata
from collections.abc import Callable, Iterable

from parity.errors import UserError

# What word processors and PDFs put in the place of a hyphen or a minus sign.
_DASHES = str.maketrans(dict.fromkeys("\u2010\u2011\u2012\u2013\u2014\u2212\ufe63\uff0d", "-"))


def caseless(text: str) -> str:
    """Returns `text` in lower case, with plain hyphens and with one encoding for each accented letter."""
    return unicodedata.normalize("NFC", text.strip().casefold()).translate(_DASHES)


def bare(name: object) -> str:
    """Returns a name without case or punctuation, so that ResNet-18 finds resnet18.

    A break between two digits stays, because net_16_4 and net_1_64 are different names.
    """
    words = re.sub(r"[\s_-]+", "_", caseless(unicodedata.normalize("NFKC", str(name))))
    return re.sub(r"(?<!\d)_|_(?!\d)", "", words)


def find_name(word: str, known: Iterable[str], key: Callable[[str], str] = bare) -> str | None:
    """Returns the name that is spelt exactly like `word`, or else the only one with the same `key`, or else None.

    A word that fits several names equally well is refused.
    """
    names, word = dict.fromkeys(known), unicodedata.normalize("NFC", word)
    if word in names:
        return word
    wanted = key(word)
    alike = [name for name in names if key(name) == wanted]
    alike = [name for name in alike if unicodedata.normalize("NFC", name).strip() == word.strip()] or alike
    if len(alike) > 1:
        raise UserError(f"{word!r} could mean {' or '.join(map(repr, alike))}: spell it exactly as one of them")
    return alike[0] if alike else None
