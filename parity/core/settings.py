"""Settings, and how their values are read from what people type."""

import math
import numbers
import os
import re
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal, InvalidOperation
from typing import Any

from parity.core.names import caseless, find_name
from parity.errors import UserError, suggest
from parity.printable import printable

Value = bool | int | float | str
Parser = Callable[[Any], Value]


@dataclass(frozen=True)
class Setting:
    """One named choice. Where it doesn't apply or has no value, it is empty, and no part of a run's id."""

    name: str
    parser: Parser
    default: Value | None
    help: str = ""
    # An earlier setting of the same model, and the test that its value must pass for this one to apply.
    needs: tuple[str, Callable[[Any], bool]] | None = None
    # The values that a follow-up may try around a given one: choices, or for floats the ends of a range.
    nearby: Callable[[Any], list[Any]] | None = None
    # Whether a run's id leaves it out at its default, as it must for a setting that older runs didn't have.
    implied: bool = False

    def __reduce__(self) -> tuple[Any, ...]:
        """Workers get values that are already parsed, so the functions stay behind."""
        return Setting, (self.name, str, self.default, "", None, None, self.implied)

    @property
    def is_text(self) -> bool:
        """Says whether this is a user's setting that takes any text."""
        return self.parser is text

    def takes(self, value: Value) -> bool:
        """Says whether this is a value that the setting can have."""
        with suppress(ValueError):
            return self.parser(value) == value
        return False

    def parse(self, value: object) -> Value:
        try:
            return self.parser(value)
        except ValueError as error:
            typed = printable(repr(getattr(value, "__name__", str(value).strip())), 200)
            advice = _advice(value) if isinstance(value, str) else ""
            raise UserError(f"{self.name} can't be {typed}: {error}{advice}") from None


def _advice(typed: str) -> str:
    """Returns the end of a message, for the usual ways of writing numbers that aren't read."""
    spelt = caseless(typed)
    if span := re.fullmatch(r"(\d+)\s*(?:-|:|to|\.{3}|\u2026)\s*(\d+)", spelt):
        return f"; --set and --where take a span as {span[1]}..{span[2]}"
    if re.fullmatch(r"-?[1-9]\d{0,2}([,.'\u2019\s]\d{3})+", spelt):
        return "; write a number without marks between its thousands"
    return "; write decimals after a point" if re.fullmatch(r"-?\d+,\d+", spelt) else ""


def read_number(value: Any) -> Decimal | None:
    """Reads 100000, 100_000, 1e5, 100k and 0.1m alike. Returns None for anything but a finite number."""
    try:
        number = Decimal(re.sub("m$", "e6", re.sub("k$", "e3", caseless(str(value)))))
    except InvalidOperation:
        return None
    return number if number.is_finite() else None


def integer(least: int, most: int) -> Callable[[Any], int]:
    """Returns a parser of the whole numbers from `least` to `most`."""

    def parse(value: Any) -> int:
        number = read_number(value)
        # Much of the world writes a hundred thousand as 100.000.
        grouped = isinstance(value, str) and re.fullmatch(r"\s*\D?[1-9]\d{0,2}\.000\s*", value)
        if number is None or grouped or not least <= number <= most or number != int(number):
            raise ValueError(f"it takes a whole number from {least:,} to {most:,}")
        return int(number)

    return parse


def whole(value: Any) -> int:
    """For a setting whose range isn't known. An export holds 64 bits."""
    try:
        return integer(-(2**63), 2**63 - 1)(value)
    except ValueError:
        raise ValueError("it takes a whole number, as its default is one") from None


def real(value: Any) -> float:
    # Beside a fraction, m may as well mean milli as million.
    exact = None if caseless(str(value)).endswith("m") else read_number(value)
    if exact is None or not math.isfinite(number := float(exact)) or (exact and not number):
        raise ValueError("it takes a number, such as 0.001 or 1e-3")
    # Read from its text, so that a float32 0.001 is 0.001 too. 0.1**3 and 1e-3 differ in their last bit, and must
    # name the same run. Adding 0.0 turns -0.0 into 0.0.
    return float(f"{number:.12g}") + 0.0


def positive(value: Any) -> float:
    number = real(value)
    if number <= 0:
        raise ValueError("it takes a number above zero, such as 0.001 or 1e-3")
    return number


def non_negative(value: Any) -> float:
    if (number := real(value)) < 0:
        raise ValueError("it takes zero or a number above it, such as 0.01")
    return number


def share(value: Any) -> float:
    if not 0 < (number := real(value)) < 1:
        raise ValueError("it takes a share above 0 and below 1, such as 0.25")
    return number


def flag(value: Any) -> bool:
    spelt = str(value).strip().lower()
    if spelt not in ("true", "yes", "on", "1", "false", "no", "off", "0"):
        raise ValueError("it takes true or false")
    return spelt in ("true", "yes", "on", "1")


def text(value: Any) -> str:
    # Anything else would reach the user's model as its repr, which may even hold an address.
    if not isinstance(value, str | numbers.Number | os.PathLike):
        raise ValueError("it takes text, as its default is text")
    # The first keeps the value of a member of an Enum of strings, where str() would give its name.
    spelt = str.strip(value) if isinstance(value, str) else str(value)
    if re.search("[\ud800-\udfff]", spelt):
        raise ValueError("it holds bytes that aren't UTF-8")
    return spelt


def setting_like(name: str, default: object) -> Setting:
    """Returns a user's setting, which takes values of the same type as its default."""
    match default:
        case bool():
            return Setting(name, flag, default)
        case int():
            return Setting(name, whole, default, nearby=half_to_double)
        case float():
            return Setting(name, real, default)
        case str():
            return Setting(name, text, default)
    raise UserError(f"the default of {name} must be a number, a string or a boolean, not {default!r}")


def choice(names: Collection[str]) -> Callable[[Any], str]:
    """Returns a parser of these names."""

    def parse(value: Any) -> str:
        if (found := find_name(str(value), names)) is None:
            raise ValueError(suggest(str(value), names))
        return found

    return parse


def half_to_double(size: int) -> list[int]:
    return sorted({max(size // 2, 1), size, 2 * size}) if size > 0 else [size]


def tenfold(value: float) -> list[float]:
    return [value / 10, value * 10]


def one_either_way(count: int) -> list[int]:
    """Never zero layers, which would take other settings away with it."""
    return [count - 1, count, count + 1] if count > 1 else [count, count + 1] if count else [0]


def show(value: Value | None) -> str:
    """A value as it would be typed."""
    return str(value).lower() if isinstance(value, bool) else "" if value is None else str(value)
