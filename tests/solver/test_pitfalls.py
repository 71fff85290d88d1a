"""Cases in which a small gap, or a tidy x, would hide a wrong answer."""

import numpy as np
import pytest
import scipy.sparse as sp

from nl_spark import losses, solve
from tests.problems import blobs, chain, regions
from tests.reference import assert_optimal, clusters_of, reference

SQUARED = losses.SquaredDistance()


@pytest.mark.parametrize("attached", [True, False])
def test_one_wild_value_does_not_hide_the_rest(attached):
    """Past a certain distance a node pulls with the same force, so the rest cannot change."""
    problem = blobs(1000)
    adjacency = sp.block_diag([problem["adjacency"], chain(2)]).tolil()
    adjacency[0, 1000] = attached

    def with_value(value):
        features = np.vstack([problem["features"], [[value, 0], [2 * value, 0]]])
        return dict(loss=SQUARED, adjacency=adjacency, features=features)

    fit = solve(**with_value(1e9), lam=1)
    _, tame = reference(**with_value(1e4), lam=1)
    assert fit.converged
    np.testing.assert_allclose(fit.x[:1000], tame[:1000], atol=2e-3)
    assert abs(fit.clusters - len(set(clusters_of(tame, adjacency, 1e-5)))) <= 1


def test_a_tie_is_one_cluster():
    fit = solve(SQUARED, chain(4), [0, 1, 1, 2], lam=0.1)
    assert fit.cluster.tolist() == [0, 1, 1, 3]
    np.testing.assert_allclose(fit.x[:, 0], [0.1, 1, 1, 1.9], atol=1e-4)


@pytest.mark.parametrize("lam", [0, 0.1, 0.5, 3])
def test_ties_in_a_chain_of_counts(lam):
    counts = np.random.default_rng(0).poisson(2, 2000)
    fit = solve(SQUARED, chain(2000), counts, lam=lam)
    # Clarabel leaves ties 1e-5 apart, and distinct values here are far further apart than that.
    _, best = reference(SQUARED, chain(2000), counts, lam=lam)
    np.testing.assert_array_equal(fit.cluster, clusters_of(best, chain(2000), 3e-4))


@pytest.mark.parametrize(
    "loss", [losses.LeastSquares(0), losses.Hinge(), losses.Logistic()], ids=repr
)
def test_a_mostly_infinite_conjugate_still_gives_a_proof(loss):
    problem = {**regions(150), "loss": loss}
    if loss.classifies:
        problem["labels"] = np.sign(problem["labels"])
    problem["labels"][::3] = np.nan
    fit = solve(**problem, lam=0.3)
    assert (fit.status, fit.unlabelled) == ("optimal", 50)
    assert_optimal(fit, fit.x, problem, 0.3)


def test_a_component_of_one_class_gets_the_documented_x():
    adjacency = sp.block_diag([chain(2), chain(2)])
    fit = solve(losses.Logistic(0.01), adjacency, [1, 2, 3, 4], [1, 1, 0, 1], lam=1)
    assert (fit.converged, fit.unbounded) == (True, 2)
    np.testing.assert_allclose(fit.x[:2], [[0, 40]] * 2, atol=1e-6)
    alone = solve(losses.Logistic(0.01), adjacency, [1, 2, 3, 4], [1, 1, 0, 1], lam=0)
    assert (alone.converged, alone.unbounded) == (True, 4)
    np.testing.assert_allclose(alone.x[:, 1], [40, 40, -40, 40])


def test_an_underdetermined_lone_node_takes_the_least_norm():
    rng = np.random.default_rng(0)
    features, labels = rng.normal(size=(2, 3)), rng.normal(size=2)
    fit = solve(losses.LeastSquares(0), sp.eye(1), features, labels, node=[0, 0], lam=1)
    expected = np.linalg.pinv(np.column_stack([features, np.ones(2)])) @ labels
    assert fit.converged
    np.testing.assert_allclose(fit.x[0], expected, atol=1e-10)


def test_a_perfect_fit_converges_although_its_objective_is_zero():
    problem = {**regions(100), "loss": losses.LeastSquares(0)}
    problem["labels"] = problem["features"] @ [2.0, -3.0] + 1
    fit = solve(**problem, lam=1)
    assert (fit.converged, fit.clusters) == (True, 1)
    np.testing.assert_allclose(fit.x[0], [2, -3, 1], atol=1e-7)


def test_an_unlabelled_node_pays_no_ridge_and_an_unlabelled_component_has_no_x():
    adjacency = sp.block_diag([chain(2), chain(2)])
    labels = [1, 5, np.nan, np.nan, np.nan]
    node = [0, 0, 1, 2, 3]
    fit = solve(losses.LeastSquares(2), adjacency, [0, 2, 1, 1, 1], labels, node=node, lam=0.01)
    np.testing.assert_allclose(fit.x[:2], [[1, 2]] * 2, atol=1e-5)  # ridge regression by hand
    assert np.isnan(fit.x[2:]).all()
    assert (fit.unlabelled, fit.undetermined, fit.cluster.tolist()) == (3, 2, [0, 0, 2, 2])


@pytest.mark.parametrize("unit", [2.0**-30, 2.0**30])
def test_a_change_of_unit_changes_neither_the_answer_nor_the_effort(unit):
    problem = blobs(300)
    plain = solve(**problem, lam=2)
    scaled = solve(**{**problem, "features": problem["features"] * unit}, lam=2 * unit)
    assert scaled.iterations == plain.iterations
    np.testing.assert_array_equal(scaled.cluster, plain.cluster)
    np.testing.assert_allclose(scaled.x / unit, plain.x, atol=1e-7)


def test_a_large_offset_changes_nothing():
    problem = blobs(300)
    plain = solve(**problem, lam=2)
    shifted = solve(**{**problem, "features": problem["features"] + 1e7}, lam=2)
    assert shifted.converged
    np.testing.assert_array_equal(shifted.cluster, plain.cluster)


@pytest.mark.parametrize("lam", [1e-12, 1e15])
def test_extreme_lambdas(lam):
    problem = blobs(200, centres=1)
    fit = solve(**problem, lam=lam)
    expected = problem["features"] if lam < 1 else problem["features"].mean(axis=0)
    assert fit.converged
    np.testing.assert_allclose(fit.x - expected, 0, atol=1e-3)


def test_hinge_on_a_raw_feature_and_medians_of_a_long_chain():
    """Both are piecewise linear, and need the kinks to be sharpened slowly."""
    problem = {**regions(200), "loss": losses.Hinge(0)}
    problem["labels"] = np.sign(problem["labels"])
    problem["features"] = problem["features"] * [1, 500] + [3, 1500]
    walk = np.random.default_rng(0).normal(size=3000).cumsum()
    medians = dict(loss=losses.AbsoluteDistance(), adjacency=chain(3000), features=walk)
    for case, lam in ((problem, 1), (medians, 1000)):
        fit = solve(**case, lam=lam)
        assert_optimal(fit, fit.x, case, lam)
