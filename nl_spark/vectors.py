"""Operations on arrays with one vector a row, without temporaries of the arrays' size."""

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from nl_spark._typing import Floats, Ints
from nl_spark.jit import kernel


def packed(a: ArrayLike, dtype: DTypeLike = np.float64) -> Floats:
    """Return `a` in the one layout that the kernels are compiled for, copying only if need be."""
    return np.require(a, dtype, ["C", "W"])


def dots(a: Floats, b: Floats) -> Floats:
    """Return the inner product of each row of `a` with that of `b`."""
    return np.einsum("ij,ij->i", a, b)


def norms(a: Floats) -> Floats:
    """Return the Euclidean norm of each row."""
    return np.sqrt(dots(a, a))


def ratio(a: Floats, b: Floats | Ints) -> Floats:
    """Return a / b, and zero where b is zero."""
    return np.divide(a, b, out=np.zeros(np.broadcast(a, b).shape), where=b != 0)


def sums(a: Floats, group: Ints, k: int) -> Floats:
    """Add up the rows of `a` (n, p) by `group` (n,), into (k, p)."""
    total = np.zeros((k, a.shape[1]))
    _add_rows(packed(a), packed(group, np.uint32), total)
    return total


def means(a: Floats, group: Ints, k: int, weight: Floats | None = None) -> Floats:
    """Average the rows of `a` by `group`. Equal rows give exactly that row, and none give zero."""
    mean = np.zeros((k, a.shape[1]))
    weight = np.ones(len(a)) if weight is None else weight
    _average_rows(packed(a), packed(group, np.uint32), weight, np.zeros(k), mean)
    return mean


def medians(values: Floats, group: Ints, k: int) -> Floats:
    """Return each group's lower median of its positive finite values, or zero if it has none."""
    usable = (values > 0) & (values < np.inf)
    values, group = values[usable], group[usable]
    count = np.bincount(group, minlength=k)
    # One plain sort of (group + a fraction that grows with the value) is far quicker than lexsort.
    keys = np.sort(group + (np.log2(values) + 2048) / 4096)
    found = np.flatnonzero(count)
    middle = np.cumsum(count)[found] - count[found] // 2 - 1
    result = np.zeros(k)
    result[found] = np.exp2((keys[middle] - found) * 4096 - 2048)
    return result


@kernel
def _add_rows(a: Floats, group: Ints, total: Floats) -> None:
    for i in range(len(a)):
        for k in range(a.shape[1]):
            total[group[i], k] += a[i, k]


@kernel
def _average_rows(a: Floats, group: Ints, weight: Floats, seen: Floats, mean: Floats) -> None:
    for i in range(len(a)):
        g = group[i]
        if seen[g] == 0:
            seen[g] = weight[i]
            for k in range(a.shape[1]):
                mean[g, k] = a[i, k]
        else:
            seen[g] += weight[i]
            share = weight[i] / seen[g]
            for k in range(a.shape[1]):
                mean[g, k] += share * (a[i, k] - mean[g, k])
