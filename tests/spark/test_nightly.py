"""Fits that start from an earlier model."""

from pathlib import Path

import numpy as np
import pytest
from scipy import sparse

from nl_spark import InputError, NetworkLasso, NetworkLassoModel, losses
from tests.reference import objective_at, reference
from tests.spark.tables import edge_table, grid, node_table, patches, sales, solution, values

SIDE = 6
GRID = grid(SIDE)
HERE = Path(__file__).parent


def test_a_changed_input_keeps_the_scales_and_reaches_the_optimum(spark, tmp_path):
    features, labels, node = sales(SIDE)
    lasso = NetworkLasso(labelCol="y", ridge=0.5, lam=20)
    lasso.fit(node_table(spark, features, labels, node), edges=edge_table(spark, GRID)).save(
        tmp_path
    )
    centre, scale = features.mean(axis=0), features.std(axis=0, ddof=1)

    # Node 0 leaves, node 36 comes with rows that would change the scales, and labels drift.
    features, labels = np.vstack([features[3:], 3 * features[:3]]), np.roll(labels, -3) + 0.1
    graph = sparse.lil_matrix((36, 36))
    graph[:35, :35], graph[34, 35] = GRID[1:, 1:], 2
    nodes, edges = (
        node_table(spark, features, labels, node + 1),
        edge_table(spark, graph, range(1, 37)),
    )
    model = lasso.setLam(None).fit(nodes, edges=edges, warm_start=tmp_path)
    model.write().overwrite().save(tmp_path)  # onto its own warm start

    loaded = NetworkLassoModel.load(tmp_path)
    x, clusters = solution(loaded.nodes)
    standard = np.column_stack([x[:, :2] * scale, x[:, 2] + x[:, :2] @ centre])
    problem = (losses.LeastSquares(ridge=0.5), graph.tocsr(), (features - centre) / scale, labels)
    best = reference(*problem, lam=20, node=node)[0]
    assert objective_at(standard, *problem, lam=20, node=node) == pytest.approx(best)
    assert 0 in clusters  # the label outlives the node that gave it
    assert loaded.summary == model.summary
    assert sorted(loaded.cluster_table.collect()) == sorted(
        {
            label: (label, clusters.count(label), list(row))
            for label, row in zip(clusters, x, strict=True)
        }.values()
    )


@pytest.mark.parametrize(("loss", "lam"), [("squared-distance", 0.3), ("absolute-distance", 0.7)])
def test_with_nothing_changed_no_label_changes(spark, loss, lam):
    nodes, edges = node_table(spark, patches(SIDE)), edge_table(spark, GRID)
    lasso = NetworkLasso(loss=loss, lam=lam)
    first = lasso.fit(nodes, edges=edges)
    second = lasso.fit(nodes, edges=edges, warm_start=first)
    assert 1 < first.summary.clusters < SIDE**2
    assert solution(second.nodes)[1] == solution(first.nodes)[1]
    assert (first.summary.births, second.summary.births, second.summary.moved) == (None, 0, 0)


def test_format_1_serves_as_a_warm_start(connect):
    table = values(connect, "id, u, a, y", "(2, 1, 30, 2), (3, 9, 20, 7), (0, 20, 90, 5)")
    lasso = NetworkLasso(featuresCols=["a"], labelCol="y", coordinatesCols=["u"], neighbours=1)
    model = lasso.fit(table, warm_start=HERE / "model_format_1")
    assert solution(model.nodes)[1] == [4, 2, 3]
    assert (model.summary.lam, model.summary.births, model.summary.deaths) == (0, 1, 1)
    # Its weights are 4.5 / (4.5 + distance), by the scale of the earlier graph.
    assert sorted(row.weight for row in model.edges.collect()) == pytest.approx([9 / 31, 9 / 25])


@pytest.mark.platform
def test_format_2_still_loads_and_remembers_its_labels(spark):
    """Its first night had the labels a, c and 7. On its second, 7 left and 8 was issued."""
    model = NetworkLassoModel.load(HERE / "model_format_2")
    assert (model.summary.births, model.summary.deaths, model.getRidge()) == (1, 1, 0.5)
    assert sorted((row.src, row.dst) for row in model.edges.where("fused").collect()) == [
        ("a", "b")
    ]
    row = model.transform(values(spark, "u, a", "(11, 25)")).first()
    assert (row.cluster, row.prediction) == ("c", pytest.approx(50, abs=0.5))

    table = values(spark, "id, u, a, y", "('b', 1, 30, 2), ('e', 40, 20, 900)")
    lasso = NetworkLasso(featuresCols=["a"], labelCol="y", coordinatesCols=["u"])
    assert solution(lasso.fit(table, warm_start=model).nodes)[1] == ["a", "9"]


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"featuresCols": ["u"]}, r"x of \('a', 'intercept'\), and this fit has 1 for \('u'"),
        ({"featuresCols": ["a", "u"]}, "fitted on 1 feature"),
        ({"standardization": False}, "fitted with standardization"),
    ],
)
def test_a_warm_start_of_another_meaning_is_refused(spark, params, message):
    table = values(spark, "id, u, a, y", "(2, 1, 30, 2), (3, 9, 20, 7)")
    lasso = NetworkLasso(featuresCols=["a"], labelCol="y").setParams(**params)
    with pytest.raises(InputError, match=message):
        lasso.fit(
            table, edges=values(spark, "src, dst", "(2, 3)"), warm_start=HERE / "model_format_1"
        )


def test_labels_stay_across_blocks(spark):
    nodes, edges = node_table(spark, patches(SIDE)), edge_table(spark, GRID)
    first = NetworkLasso(lam=0.3).fit(nodes, edges=edges)
    second = NetworkLasso(blocks=2).fit(nodes, edges=edges, warm_start=first)
    assert (second.summary.blocks, second.summary.moved) == (2, 0)
    assert solution(second.nodes)[1] == solution(first.nodes)[1]
    assert sorted(second.edges.collect()) == sorted(first.edges.collect())
