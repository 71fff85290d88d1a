"""A slice of benchmarks/agreement.py."""

import numpy as np
import pytest

from tests.awkward import awkward_case
from tests.reference import assert_feasible
from tests.witness import held_against_clarabel


@pytest.mark.parametrize("seed", [*range(100), 2324])
def test_an_awkward_problem_is_proven_and_no_worse_than_clarabel(seed):
    case = awkward_case(seed)
    summary, x = case.solve()
    assert (summary.status, summary.gap <= 1e-6) == ("optimal", True)
    assert_feasible(x, case.problem["loss"])
    assert held_against_clarabel(x, case) <= 1e-6


def test_a_wild_feature_does_not_pass_for_rounding():
    """At the node's own minimiser, the last digits of x are worth 1e10; at the optimum, nothing."""
    case = awkward_case(2566)
    summary, x = case.solve()
    assert not summary.converged or held_against_clarabel(x, case) <= 1e-6


def test_the_comparison_sees_an_error_that_a_wild_value_would_hide():
    cases = (awkward_case(seed) for seed in range(1000))
    case = next(c for c in cases if c.traits == ["wild values"] and c.problem["labels"] is None)
    _, x = case.solve()
    x[np.setdiff1d(np.arange(len(x)), case.wild_nodes)[0]] += 1
    assert held_against_clarabel(x, case) > 1e-4
