import base64
import io

import matplotlib
import pytest
from PIL import Image

from parity.analysis import pages
from parity.errors import UserError


def test_a_figure_ignores_the_users_style_and_leaves_it_alone():
    with matplotlib.rc_context({"text.usetex": True, "savefig.dpi": 10}):
        with pages.drawing(1, 2) as figure:
            figure.subplots().set_title(pages.literal(r"$\nonsense{$"))
            src = pages.inline(figure)
        assert matplotlib.rcParams["text.usetex"]
    assert Image.open(io.BytesIO(base64.b64decode(src.partition(",")[2]))).size == (320, 160)


def test_a_page_needs_the_name_of_one(tmp_path):
    pages.write_page(tmp_path / "new" / "page.HTML", "base.html.jinja")
    assert (tmp_path / "new" / "page.HTML").read_text().startswith("<!doctype html>")
    with pytest.raises(UserError, match=r"end its name in \.html"):
        pages.write_page(tmp_path / "page.pdf", "base.html.jinja")
