"""The manual's examples that need no Spark run as they are written."""

import doctest
import importlib
import re
from pathlib import Path

import cvxpy as cp
import numpy as np
import pytest

from nl_spark import arrays, solve
from tests.local_blocks import solve_in_blocks
from tests.problems import random_problem
from tests.reference import edges_of

DOCS = Path(__file__).parents[1] / "docs"


def examples(page):
    return re.findall(r"```python\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)


@pytest.mark.parametrize("page", ["arrays.md", "costs.md"])
def test_the_examples_end_in_a_converged_fit(page):
    names = {}
    for example in examples(page):
        exec(example, names)
        assert names["fit"].converged


def test_the_docstring_of_solve():
    assert tuple(doctest.testmod(arrays)) == (0, 4)


def test_a_cost_and_a_penalty_of_one_file_each_match_clarabel(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    for name, source in zip(("new_cost", "new_penalty"), examples("extending.md"), strict=True):
        (tmp_path / f"{name}.py").write_text(source)
    loss = importlib.import_module("new_cost").Quantile(ridge=0.3, tau=0.8)
    penalty = importlib.import_module("new_penalty").Elastic(mix=0.5)
    problem = {**random_problem(loss, seed=0, unlabelled=0), "penalty": penalty}

    x, node, (src, dst, weight) = (
        cp.Variable((30, 3)),
        problem["node"],
        edges_of(problem["adjacency"]),
    )
    rows = np.column_stack([problem["features"], np.ones(len(node))])
    error = problem["labels"] - cp.sum(cp.multiply(x[node], rows), axis=1)
    length = cp.norm(x[src] - x[dst], axis=1)
    total = cp.sum(cp.maximum(0.8 * error, -0.2 * error)) + weight @ (length + 0.5 * length**2)
    total += 0.3 * cp.sum_squares(x[np.unique(node), :-1])
    least = cp.Problem(cp.Minimize(total)).solve(cp.CLARABEL)
    for fit in (
        solve(**problem, lam=1),
        solve_in_blocks(**problem, lam=1, owner=np.arange(30) % 2)[0],
    ):
        assert fit.status == "optimal"
        assert fit.objective == pytest.approx(least, rel=1e-6)
