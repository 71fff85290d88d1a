"""What all pictures are drawn on."""

from io import BytesIO
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure


class Picture(Figure):
    """A figure outside pyplot, so that a job needs no display and a notebook no backend."""

    def png(self) -> bytes:
        image = BytesIO()
        self.savefig(image, format="png", dpi=110)
        return image.getvalue()

    def _repr_png_(self) -> bytes:
        return self.png()


def new_panels(
    title: str, count: int, size: tuple[float, float] | None = None
) -> tuple[Picture, list[Axes]]:
    """Panels below each other, on one horizontal axis."""
    figure = Picture(figsize=size or (7, 2.2 + 1.4 * count), layout="constrained")
    panels = list(figure.subplots(count, sharex=True, squeeze=False)[:, 0])
    panels[0].set_title(title)
    for axes in panels:
        axes.spines[["top", "right"]].set_visible(False)
    return figure, panels


def new_plot(
    title: str, size: tuple[float, float] = (7, 4.2), **labels: Any
) -> tuple[Picture, Axes]:
    figure, (axes,) = new_panels(title, 1, size)
    axes.set(**labels)
    return figure, axes


def plain(text: object, longest: int = 24) -> str:
    """A user's text as a label: short, and never read as mathematics."""
    text = " ".join(str(text).split())
    return (text if len(text) <= longest else f"{text[: longest - 1]}…").replace("$", r"\$")
