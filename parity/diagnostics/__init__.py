"""Per-pattern gradient diagnostics, after Teso-Fz-Betoño et al., Mathematics 10(17), 3206 (2022)."""

from .diagnosis import diagnose
from .result import Alignment, Diagnosis
from .summary import summarise

__all__ = ["Alignment", "Diagnosis", "diagnose", "summarise"]
