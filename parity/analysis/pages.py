"""What every HTML page shares: escaped templates, one style, and figures that live inside the page."""

import base64
import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib import resources
from pathlib import Path
from typing import Any

import jinja2
import matplotlib
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image

from parity.core.output import replacing
from parity.core.version import code_version
from parity.errors import UserError
from parity.printable import printable

# Okabe and Ito's colours, which stay apart for colour-blind readers.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
GREY = "#8a8f98"
# Inches: the width of the page's text.
WIDTH = 10.0
_DATA_URI = re.compile(r"data:[^,]+;base64,")
_STYLE: dict[Any, Any] = {
    "font.size": 9.5,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.prop_cycle": matplotlib.rcsetup.cycler(color=COLOURS),
    "legend.frameon": False,
    "figure.constrained_layout.h_pad": 0.07,
    "figure.constrained_layout.w_pad": 0.07,
    "figure.dpi": 160,
}


@contextmanager
def drawing(height: float, width: float = WIDTH) -> Iterator[Figure]:
    """Opens a figure in the pages' style, whatever the user's matplotlibrc says. Call `inline` inside the block."""
    with matplotlib.rc_context():
        matplotlib.rcdefaults()
        matplotlib.rcParams.update(_STYLE)
        yield Figure((width, height), layout="constrained")


def inline(picture: Figure | Image.Image) -> str:
    """Returns a PNG as the `src` of an image. Its size doesn't grow with the number of points, as an SVG's would."""
    file = io.BytesIO()
    if isinstance(picture, Figure):
        # Not savefig, which draws a figure twice: once for its layout alone.
        FigureCanvasAgg(picture).print_png(file, metadata={"Software": None})
    else:
        picture.save(file, format="png")
    return data_uri(file.getvalue(), "image/png")


def data_uri(content: bytes, kind: str) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"


def literal(text: str) -> str:
    """Escapes a user's text for a figure, where matplotlib would read what stands between dollar signs as maths."""
    return printable(text).replace("$", r"\$")


def check_page_name(path: Path) -> None:
    """Refuses a name that doesn't end in .html. A command calls this before its slow work."""
    if path.suffix.lower() not in (".html", ".htm"):
        raise UserError(f"the page is HTML, and {path} isn't named so: end its name in .html")


def write_page(path: Path, template: str, /, **context: Any) -> None:
    """Fills a template that extends base.html.jinja. Another package's is named as "package:file"."""
    check_page_name(path)
    page = _templates().get_template(template).render(version=code_version(), **context)
    with replacing(path) as draft:
        draft.write_text(printable(page, limit=None), encoding="utf-8")


def _shortened(value: object) -> object:
    """Bounds each text that a template shows. Pictures, downloads and finished markup stay whole."""
    return printable(value) if type(value) is str and not _DATA_URI.match(value) else value


def _template_text(name: str) -> str:
    package, _, file = name.rpartition(":")
    return (resources.files(package or "parity.analysis") / "templates" / file).read_text(encoding="utf-8")


@cache
def _templates() -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.FunctionLoader(_template_text),
        autoescape=True,
        finalize=_shortened,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
