"""The Matplotlib style, colors and file formats that all report plots share."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import matplotlib as mpl
from matplotlib.colors import to_hex
from matplotlib.figure import Figure

from qnet.results.formatting import escape_unprintable

PAGE_WIDTH = 7.16  # inches: two columns of a journal
# Okabe and Ito's color-blind-safe palette, extended with some of Paul Tol's colors.
_OKABE_ITO_COLORS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")
_PALETTE = (*_OKABE_ITO_COLORS, "#000000", "#882255", "#999933", "#332288", "#888888", "#44aa99")
MAX_LEGEND_RUNS = len(_PALETTE)

_STYLE = {
    "font.size": 8,
    "axes.titlesize": 8,
    "legend.fontsize": 7.5,
    "legend.frameon": False,
    "axes.linewidth": 0.6,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": "#e3e6ea",
    "grid.linewidth": 0.5,
    "lines.linewidth": 1.1,
    "figure.constrained_layout.use": True,
    "text.parse_math": False,  # a $ in a run's name is literal
    "text.usetex": False,
    "pdf.fonttype": 42,  # publishers reject Type 3 fonts
    "svg.fonttype": "none",
    "svg.hashsalt": "qnet",
}


@contextmanager
def use_report_style() -> Iterator[None]:
    with mpl.rc_context(_STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        # The HTML page uses the browser's fonts, so a missing glyph affects only the PDF and PNG.
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        yield


def choose_colors(count: int) -> list[str]:
    if count <= len(_PALETTE):
        return list(_PALETTE[:count])
    return [to_hex(mpl.colormaps["viridis"](0.95 * index / count)) for index in range(count)]


def shorten_label(label: str, max_length: int) -> str:
    """Elide the middle, since the names of a sweep's cases differ at either end.

    >>> shorten_label("step=0.01, quantizer=anq, omega=0.3", 20)
    'step=0.01… omega=0.3'
    """
    label, half = escape_unprintable(label), max_length // 2
    return label if len(label) <= max_length else f"{label[: half - 1]}…{label[-half:]}"


def render_figure(figure: Figure) -> dict[str, bytes]:
    """The figure's file contents, by extension."""
    files = {}
    for extension, dpi in (("png", 300), ("pdf", 300), ("svg", 200)):
        figure.savefig(buffer := io.BytesIO(), format=extension, dpi=dpi)
        figure.set_layout_engine("none")  # the layout is slow, so compute it only for the first format
        files[extension] = buffer.getvalue()
    return files
