"""What the solver asks of an edge penalty."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

from nl_spark._typing import Floats, Mask
from nl_spark.jit import inline
from nl_spark.kinks import Smooth
from nl_spark.lanes import add, chunks, load, store, total
from nl_spark.network import Graph


class Penalty(ABC):
    """A cost c · φ(x_i − x_j) on each edge, where c = lambda · w is the graph's weight."""

    name: ClassVar[str]
    convex: ClassVar[bool] = True

    @abstractmethod
    def value(self, graph: Graph, x: Floats) -> Floats:
        """Return each edge's cost."""

    @abstractmethod
    def update(
        self, graph: Graph, rho: Floats, relax: float, x: Floats, y: Floats, g: Floats, fused: Mask
    ) -> None:
        """Take ADMM's edge step in place: see `radial_update`."""

    def reach(self, graph: Graph, y: Floats) -> Floats:
        """Return each dual's length as a share of the most that keeps its conjugate finite."""
        raise NotImplementedError

    def fenchel(self, graph: Graph, x: Floats, y: Floats) -> Floats:
        """Return each edge's cost + its conjugate at y − y·(x_i − x_j), for duals within reach."""
        raise NotImplementedError

    def smooth(self, graph: Graph, y: Floats) -> Smooth | None:
        """Return the costs of the differences as Newton's method sees them; it updates y."""
        return None


@inline
def radial_update(kept_share: Any, setting: float, arrays: Any) -> None:
    """The paper's z- and u-updates, for a penalty that depends on the difference's length alone.

    The dual moves to z = y + (rho / 2)(x_i − x_j) and is shortened to the share
    `kept_share(‖z‖², c, rho, setting)` of it, which is 1 exactly when the edge is fused. The nodes'
    gradients g gain the extrapolated dual, and y takes `relax` times its step.
    """
    width, src, dst, weight, rho, relax, x, y, g, fused = arrays
    for e in range(len(src)):
        i, j, half = src[e], dst[e], rho[e] / 2
        square = 0.0
        for k in range(chunks(width, x.shape[1])):
            z = load(y, e, k, width) + half * (load(x, i, k, width) - load(x, j, k, width))
            square += total(z * z)
        share = kept_share(square, weight[e], rho[e], setting)
        for k in range(chunks(width, x.shape[1])):
            old = load(y, e, k, width)
            step = share * (old + half * (load(x, i, k, width) - load(x, j, k, width))) - old
            store(y, e, k, width, old + relax * step)
            add(g, i, k, width, old + 2.0 * step)
            add(g, j, k, width, -1.0 * (old + 2.0 * step))
        fused[e] = share == 1
