"""Splits what follows `--set NAME=` or `--where NAME=` into values.

A comma separates values, but people also write it inside a number or a text. Which is meant depends on the
setting, so the text is kept as it was typed until the setting is known.
"""

import itertools
import math
import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from parity.core.names import caseless
from parity.core.settings import Setting, read_number
from parity.errors import UserError

MAX_RUNS = 2_000_000
_QUOTES = {"'": "'", '"': '"', "\u2018": "\u2019", "\u201c": "\u201d"}
_BRACKETS = {"[": "]", "(": ")", "{": "}"}


@dataclass(frozen=True)
class Typed:
    """One or more values of a setting, as they stood on the command line."""

    text: str

    def __str__(self) -> str:
        return self.text

    def values(self, setting: Setting) -> list[Any]:
        """Returns the separate values, with spans such as 0..4 written out. They are not parsed yet."""
        text = unicodedata.normalize("NFC", self.text).strip()
        if not setting.is_text:
            text = _inside(text, _QUOTES)
        # If the default is "(3, 3)", brackets belong to a value and don't enclose a list.
        listed = text if str(setting.default).startswith(text[:1]) else _inside(text, _BRACKETS)
        parts = _split(listed)
        if setting.is_text:
            _check_texts(setting, parts)
        else:
            _check_numbers(setting, parts, bracketed=listed != text)
        values: list[Any] = []
        for part in filter(None, map(str.strip, parts)):
            unquoted = _inside(part, _QUOTES)
            values += [unquoted] if setting.is_text and unquoted != part else _span(setting.name, unquoted)
        if not values:
            raise UserError(f"{setting.name}={self.text} gives no values: write them as in kernels=8,16")
        return values


def each_value(setting: Setting, values: Sequence[Any]) -> Iterator[Any]:
    """Yields the values of an axis, which may come from Python or from the command line."""
    for value in values:
        if isinstance(value, Typed):
            yield from value.values(setting)
        else:
            yield value


def _inside(text: str, pairs: dict[str, str]) -> str:
    """Takes off one pair of quotes or brackets, if it encloses the whole text."""
    if len(text) > 1 and pairs.get(text[0]) == text[-1] and len(_split(text)) == 1:
        return text[1:-1].strip()
    return text


def _split(text: str) -> list[str]:
    """Splits at the commas that are outside quotes and brackets."""
    parts, closers = [""], [""]
    for sign in text:
        if sign == closers[-1]:
            closers.pop()
        elif closers[-1] not in _QUOTES.values():
            if sign in _BRACKETS:
                closers.append(_BRACKETS[sign])
            # Within a word, a quote is an apostrophe.
            elif sign in _QUOTES and not parts[-1][-1:].isalnum():
                closers.append(_QUOTES[sign])
            elif sign == "," and len(closers) == 1:
                parts.append("")
                continue
        parts[-1] += sign
    if len(closers) > 1 and "," in parts[-1]:
        raise UserError(f"{text} lacks a closing {closers[-1]}")
    return parts


def _span(name: str, value: str) -> Sequence[Any]:
    """Reads 0..4 as 0, 1, 2, 3 and 4."""
    ends = re.fullmatch(r"(-?\d{1,18})\s*\.\.\s*(-?\d{1,18})", caseless(value))
    if not ends:
        return [value]
    span = range(int(ends[1]), int(ends[2]) + 1)
    if not span:
        raise UserError(f"{name}={value} is empty: write the lower end first")
    if len(span) > MAX_RUNS:
        raise UserError(f"{name}={value} has {len(span):,} values, and a sweep holds at most {MAX_RUNS:,} runs")
    return span


def _check_texts(setting: Setting, parts: list[str]) -> None:
    """Refuses what a text setting would accept although it was probably meant otherwise."""
    name, text = setting.name, ",".join(parts)
    unquoted = [part for part in map(str.strip, parts) if _inside(part, _QUOTES) == part]
    if len(unquoted) > 1 and "," in re.sub(r"[\[({].*[])}]", "", str(setting.default)):
        raise UserError(
            f"{name}={text} could be one value, like {setting.default}, or several: "
            f"write '{name}=\"{text}\"' for one, or repeat the option for each"
        )
    if text.startswith("=") or ("=" not in parts[0] and any(re.match(r"[\w -]+=", part) for part in unquoted)):
        raise UserError(f"{name}={text} has a second =: repeat the option for each setting, or put the value in quotes")


def _check_numbers(setting: Setting, parts: list[str], bracketed: bool) -> None:
    """Refuses a comma that may mark thousands or decimals. One with a space after it always separates values."""
    for words in re.split(r",\s+", caseless(",".join(parts))):
        numbers = [word.strip() for word in words.split(",") if word.strip()]
        sizes = [size for word in numbers if (size := read_number(word)) is not None]
        # Several values in brackets or in order, as in 0,1,2, are a list.
        is_list = bracketed or (len(numbers) > 2 and sizes in (sorted(sizes), sorted(sizes, reverse=True)))
        grouped = re.fullmatch(r"[+-]?[1-9]\d{0,2}(,\d{3})+", words)
        if grouped and not bracketed and _is_large(setting):
            raise _ambiguous(setting, words, words.replace(",", ""))
        for left, right in itertools.pairwise(numbers):
            if not (re.fullmatch(r"[+-]?(0|[1-9]\d*)", left) and re.match(r"\d", right)):
                continue
            joined = _joined(setting, left, right)
            # Nobody starts a value with a needless zero, so 1,024 and 0,05 are never lists.
            if re.match(r"0\d", right) or (joined and not is_list and not _looks_like_two(left, right, joined)):
                one = words.replace(",", "") if grouped else joined or f"{left}.{right}"
                raise _ambiguous(setting, words, one)


def _is_large(setting: Setting) -> bool:
    """Says whether a setting usually counts in thousands, as a budget does."""
    default = setting.default
    return default == "unlimited" or (isinstance(default, int | float) and abs(default) >= 1000)


def _joined(setting: Setting, left: str, right: str) -> str | None:
    """Returns the number that the setting would read if the comma between two words marked thousands or decimals."""
    thousands = re.fullmatch(r"[+-]?[1-9]\d{0,2},\d{3}(\D.*)?", f"{left},{right}")
    for number in [left + right] * bool(thousands) + [f"{left}.{right}"]:
        try:
            value = setting.parser(number)
        except ValueError:
            continue
        # A whole number has decimals only before a suffix, as in 1,5k.
        if number == left + right or isinstance(value, float) or not right.isdigit():
            return number
    return None


def _looks_like_two(left: str, right: str, joined: str) -> bool:
    """Says whether two neighbours are values of the kind that people sweep over, and an unlikely single number."""
    first, second, whole = (abs(float(read_number(word) or 0)) for word in (left, right, joined))
    if not first or not second:
        # 0,1e-4 is two values, and 0,5 may be a half.
        return not right.isdigit()
    if first != second and _is_power(10, first) and _is_power(10, second):
        return True
    near = 0.1 <= second / first <= 10
    if joined == left + right:
        return not _is_power(2, whole) and (near or (_is_power(2, first) and _is_power(2, second)))
    # Decimals seldom end in a zero, so 10,20 is two values, and 1,5 may be one.
    return near and second.is_integer() and second % 10 == 0


def _is_power(base: int, number: float) -> bool:
    return 0 < number < math.inf and math.isclose(number, base ** round(math.log(number, base)))


def _ambiguous(setting: Setting, words: str, one: str) -> UserError:
    return UserError(
        f"a comma in {setting.name}={words} could be part of a number or separate two: "
        f"write {one}, or repeat the option for each value"
    )
