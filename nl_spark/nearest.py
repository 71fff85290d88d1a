"""Exact nearest neighbours. Of two points at the same distance, the earlier one is nearer."""

import numpy as np
from scipy.spatial import KDTree

from nl_spark._typing import Floats, Ints, Mask

# Distances that differ by less than this factor may have been ordered by the tree's rounding.
ROUNDING = 1 + 1e-9
CANDIDATES_AT_ONCE = 1 << 19


class Search:
    """Finds the k nearest of some points (n, d), or all of them where there are fewer.

    The tree holds each distinct position, a site, once: a tree cannot split repeated points, and
    would compare every query with all of them.
    """

    def __init__(self, points: Floats, k: int) -> None:
        self.k = min(k, len(points))
        self._members, self._starts = _group_repeats(points)
        self._sizes = np.diff(self._starts, append=len(points))
        self._tree = KDTree(points[self._members[self._starts]], balanced_tree=False)

    def around(self, queries: Floats) -> tuple[Ints, Floats]:
        """The indices and distances (queries, k) of each query's neighbours, nearest first."""
        index = np.empty((len(queries), self.k), np.int64)
        distance = np.empty(index.shape)
        pending = np.arange(len(queries) if self.k else 0)
        width = self.k + 1
        while len(pending):
            width = min(width, self._tree.n)
            tied = []
            step = max(1, CANDIDATES_AT_ONCE // width)
            for start in range(0, len(pending), step):
                rows = pending[start : start + step]
                reach, sites = self._tree.query(queries[rows], range(1, width + 1))
                index[rows], distance[rows] = self._first_members(sites, reach)
                # A site that was not returned may be as near as the last neighbour.
                tied.append(rows[reach[:, -1] <= distance[rows, -1] * ROUNDING])
            if width == self._tree.n:
                break
            pending, width = np.concatenate(tied), 2 * width
        return index, distance

    def around_own(self) -> tuple[Ints, Floats]:
        """`around` for the points themselves, asked once a site and in the order of memory."""
        order = self._tree.indices
        index, distance = self.around(self._tree.data[order])
        place = np.empty_like(order)
        place[order] = np.arange(len(order))
        row = np.empty_like(self._members)
        row[self._members] = np.repeat(place, self._sizes)
        return index[row], distance[row]

    def _first_members(self, sites: Ints, reach: Floats) -> tuple[Ints, Floats]:
        """Of the points at each row's sites, the first k by distance and then by index."""
        sizes = np.minimum(self._sizes[sites], self.k)
        enough = np.argmax(sizes.cumsum(axis=1) >= self.k, axis=1)
        sizes[reach > np.take_along_axis(reach, enough[:, None], axis=1)] = 0
        farther = np.diff(reach, axis=1, prepend=-1.0) > 0
        slot = np.repeat(np.arange(sizes.size), sizes.ravel())
        begins = sizes.cumsum() - sizes.ravel()
        point = self._members[
            self._starts[sites.ravel()[slot]] + np.arange(len(slot)) - begins[slot]
        ]
        # Slots are in order of distance already, so one nearly sorted key settles the ties.
        n = len(self._members)
        point = np.sort(farther.cumsum()[slot] * n + point, kind="stable") % n
        first = begins[:: sites.shape[1], None] + np.arange(self.k)
        return point[first], reach.ravel()[slot[first]]


def nearest_others(points: Floats, k: int) -> tuple[Ints, Floats]:
    """Indices and distances (n, k) of each point's nearest other points."""
    index, distance = Search(points, k + 1).around_own()
    others = index != np.arange(len(points))[:, None]
    # A point with many earlier twins is not in its own list, which is then one too long.
    others[others.all(axis=1), -1:] = False
    shape = len(points), max(index.shape[1] - 1, 0)
    return index[others].reshape(shape), distance[others].reshape(shape)


def union_edges(points: Floats, k: int, pickers: Mask | slice) -> tuple[Ints, Ints, Floats]:
    """Each pair (src < dst) once in which a picker has the other among its k nearest."""
    n = len(points)
    index, distance = nearest_others(points, k)
    index, distance = index[pickers], distance[pickers]
    picker, picked = np.repeat(np.arange(n)[pickers], index.shape[1]), index.ravel()
    pairs = np.minimum(picker, picked) * n + np.maximum(picker, picked)
    pairs, first = np.unique(pairs, return_index=True)
    return pairs // n, pairs % n, distance.ravel()[first]


def _group_repeats(points: Floats) -> tuple[Ints, Ints]:
    """An order that keeps equal points together and ascending, and where each run starts."""
    order = np.argsort(points[:, 0])
    if (np.diff(points[order, 0]) > 0).all():
        return order, np.arange(len(points))
    order = np.lexsort(points.T)
    moved = (np.diff(points[order], axis=0) != 0).any(axis=1)
    return order, np.flatnonzero(np.append(True, moved))
