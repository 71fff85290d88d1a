"""A network of support vector machines, each with too few examples to learn alone."""

import logging
from dataclasses import dataclass

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy import sparse

from nl_spark import losses, solve_path
from nl_spark._typing import Floats
from nl_spark.errors import InputError
from nl_spark.experiments.sweep import PENALTIES, geometric, outcome
from nl_spark.plots.canvas import new_plot

log = logging.getLogger(__name__)

GROUPS = 20  # in the paper
GROUP_SIZE, SLOPES, TRAIN, TEST = 50, 50, 25, 10
MAX_GROUPS = 200  # every pair of nodes takes a random draw
GROWTH = 1.2
# The paper's cost is ‖w‖²/2 + C Σ hinge. Dividing its objective by C gives ours.
C = 0.75
LOSS = losses.Hinge(ridge=0.5 / C)


@dataclass(frozen=True)
class Examples:
    features: Floats  # (nodes, examples, slopes)
    labels: Floats  # (nodes, examples), ±1

    def accuracy(self, x: Floats) -> float:
        """The share of examples that their own node's x classifies correctly."""
        margin = np.einsum("nek,nk->ne", self.features, x[:, :-1]) + x[:, -1:]
        return float(np.mean(np.sign(margin) == self.labels))


@dataclass(frozen=True)
class Network:
    adjacency: sparse.csr_matrix  # the upper triangle
    truth: Floats  # (nodes, slopes + 1)
    train: Examples
    test: Examples


def make_network(groups: int = GROUPS) -> Network:
    """With 20 groups, the authors' own instance: their generator, seed and order of draws."""
    if not 1 <= groups <= MAX_GROUPS:
        raise InputError(f"groups must be from 1 to {MAX_GROUPS}, not {groups}")
    random = np.random.RandomState(2)
    n, p = groups * GROUP_SIZE, SLOPES + 1
    group = np.arange(n) // GROUP_SIZE
    i, j = np.triu_indices(n, 1)
    linked = random.random_sample(len(i)) >= np.where(group[i] == group[j], 0.5, 0.99)
    adjacency = sparse.csr_matrix((np.ones(linked.sum()), (i[linked], j[linked])), (n, n))
    truth = random.randn(p, groups).T[group]
    train_noise, test_noise = random.randn(TRAIN, n).T, random.randn(TEST, n).T

    def examples(noise: Floats, unused_draws: int) -> Examples:
        drawn = random.randn(noise.shape[1] * p + unused_draws, n)[: noise.shape[1] * p]
        features = drawn.T.reshape(n, -1, p)[:, :, :SLOPES]
        signal = np.einsum("nek,nk->ne", features, truth[:, :-1]) + truth[:, -1:]
        return Examples(features, np.sign(signal + noise))

    return Network(adjacency, truth, examples(train_noise, TRAIN), examples(test_noise, 0))


def run(network: Network, growth: float = GROWTH) -> pd.DataFrame:
    """Test accuracy along the path of each penalty. Lambda is on the paper's scale."""
    lams = [0.0, *geometric(0.001, 10, growth)]
    rows = []
    for method, penalty in PENALTIES.items():
        path = solve_path(
            LOSS,
            network.adjacency,
            network.train.features.reshape(-1, SLOPES),
            network.train.labels.ravel(),
            node=np.repeat(np.arange(len(network.truth)), TRAIN),
            penalty=penalty,
            lams=[lam / C for lam in lams],
            hold_out=None,
        )
        for lam, fit in zip(lams, path, strict=True):
            accuracy = network.test.accuracy(fit.x)
            log.info("%s, lambda %.4g: accuracy %.4f (%s)", method, lam, accuracy, fit.status)
            rows.append({"method": method, "lam": lam, "accuracy": accuracy, **outcome(fit)})
    return pd.DataFrame(rows)


def summarise(sweep: pd.DataFrame) -> pd.DataFrame:
    """Both ends of the convex path, and each penalty's peak: chosen on the test set."""
    convex = sweep.index[sweep["method"] == "convex"]
    peaks = sweep.groupby("method")["accuracy"].idxmax().rename("{}, best lambda".format)
    rows = {"separate SVMs": convex[0], "largest lambda": convex[-1], **peaks}
    return sweep.loc[list(rows.values())].drop(columns=["method", "gap"]).set_axis(list(rows))


def plot(sweep: pd.DataFrame) -> Figure:
    figure, axes = new_plot("A network of SVMs", xlabel="λ", ylabel="test accuracy", xscale="log")
    for method, path in sweep[sweep["lam"] > 0].groupby("method"):
        axes.plot(path["lam"], path["accuracy"], marker=".", label=method)
    axes.axhline(sweep["accuracy"].iloc[0], color="grey", linestyle=":", label="separate SVMs")
    axes.legend(frameon=False)
    return figure
