"""Per-example gradient diagnostics, after Teso-Fz-Betoño et al., Mathematics 10(17), 3206 (2022).

The paper calls an example a "pattern". Numbers of equations, tables and figures in this package are the paper's.
"""

from .diagnosis import diagnose
from .result import Alignment, Diagnosis
from .summary import summarise

__all__ = ["Alignment", "Diagnosis", "diagnose", "summarise"]
