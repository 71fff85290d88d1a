"""Partitioning, packing and the exchange, apart from any solver."""

import gc
import time
from dataclasses import asdict

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pyspark import TaskContext
from pyspark.sql import functions as F
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from nl_spark import losses
from nl_spark.distributed import budget, exchange, partition
from nl_spark.distributed.columns import Columns
from nl_spark.distributed.engine import open_exchange
from nl_spark.distributed.inputs import Selection
from nl_spark.distributed.problem import Options, prepare
from nl_spark.distributed.scales import Moments, Scales
from nl_spark.errors import InputError
from tests.spark.tables import edge_table, grid, node_table


def prepared(nodes, edges, blocks):
    options = Options(standardise=True, combine=None, hold_out="nodes", seed=0, blocks=blocks)
    selection = Selection("id", ["features"])
    return prepare(Columns(nodes, "nodes"), edges, selection, losses.SquaredDistance(), options)


def opened(nodes, edges, blocks):
    return open_exchange(prepared(nodes, edges, blocks))


def blocks_of(posts):
    return posts.round(lambda block, state, inbox: (None, {}, block))


@pytest.fixture(scope="module")
def cut_grid(spark):
    """A grid with two rows a node and scrambled ids, in four blocks."""
    adjacency = grid(10)
    rng = np.random.default_rng(0)
    ids = rng.permutation(100) * 7
    nodes = node_table(spark, rng.normal(size=(200, 2)), ids=np.tile(ids, 2))
    edges = edge_table(spark, adjacency, ids)
    posts = opened(nodes, edges, 4)
    yield posts, nodes, edges
    posts.close()


def test_blocks_hold_every_edge_once_and_agree_on_the_cut(cut_grid):
    posts, _, edges = cut_grid
    blocks = blocks_of(posts)
    assert [(block.index, block.blocks) for block in blocks] == [(index, 4) for index in range(4)]
    found = []
    for ours in blocks:
        found += zip(ours.ids[ours.src], ours.ids[ours.dst], ours.weight, strict=True)
        for theirs in blocks[ours.index + 1 :]:
            out, back = ours.cut_block == theirs.index, theirs.cut_block == ours.index
            ends = np.sort([ours.ids[ours.cut_node[out]], theirs.ids[theirs.cut_node[back]]], 0)
            across = list(zip(*ends, ours.cut_weight[out], strict=True))
            assert across == sorted(across)
            assert np.array_equal(ours.cut_weight[out], theirs.cut_weight[back])
            found += across
    assert sorted(found) == sorted((min(a, b), max(a, b), w) for a, b, w in edges.collect())
    assert sum(len(block.cut_node) for block in blocks) / 2 <= 30  # the best cut has 20 edges
    assert [np.bincount(block.node).tolist() for block in blocks] == [
        [2] * len(block.ids) for block in blocks
    ]


def test_blocks_do_not_depend_on_row_order_or_edge_direction(cut_grid):
    posts, nodes, edges = cut_grid
    flipped = edges.toDF("dst", "src", "weight").orderBy("weight")
    again = opened(nodes.orderBy("features"), flipped, 4)
    np.testing.assert_equal(*([asdict(b) for b in blocks_of(each)] for each in (posts, again)))
    again.close()


def test_state_stays_and_mail_arrives_once_in_parts(cut_grid):
    posts = cut_grid[0]
    size = exchange.PART_BYTES // 8 + 1

    def send(block, state, inbox):
        outbox = {(block.index + 1) % 4: block.index, block.index: "own"}
        return np.arange(size if block.index == 0 else 3), outbox, TaskContext.get().partitionId()

    def read(block, state, inbox):
        return state, {}, (np.array_equal(state, np.arange(len(state))), len(state), inbox)

    assert posts.round(send) == [0, 1, 2, 3]
    lengths = [size, 3, 3, 3]
    assert posts.round(read) == [
        (True, lengths[index], {(index - 1) % 4: (index - 1) % 4, index: "own"})
        for index in range(4)
    ]
    assert posts.round(read) == [(True, length, {}) for length in lengths]


def test_an_input_error_in_a_round_arrives_as_itself(cut_grid):
    def refuse(block, state, inbox):
        raise InputError("no good")

    with pytest.raises(InputError, match=r"^no good$"):
        cut_grid[0].round(refuse)


def test_rounds_cost_three_jobs_and_leave_nothing_behind(cut_grid, spark):
    if "connect" in type(spark).__module__:
        pytest.skip("looks inside the JVM")
    posts, context = cut_grid[0], spark.sparkContext

    def digits():
        return len(str(posts._post._jdf.queryExecution().optimizedPlan().stats().sizeInBytes()))

    def kept():
        gc.collect()
        context._jvm.System.gc()
        time.sleep(0.5)
        return len(context._jsc.sc().getRDDStorageInfo())

    before, stored = digits(), kept()
    context.setJobGroup("rounds", "rounds")
    for _ in range(6):
        posts.round(lambda block, state, inbox: (1, {0: 1}, None))
    context.setLocalProperty("spark.jobGroup.id", None)
    assert len(context.statusTracker().getJobIdsForGroup("rounds")) == 3 * 6
    assert digits() - before <= 6 * 8  # the estimate's digits add up, and do not multiply
    assert any(kept() <= stored for _ in range(10))


def test_contraction_keeps_locality_and_balance_around_a_hub(spark, monkeypatch):
    side, leaves, lone = 40, 800, 100
    n = side * side + leaves + lone
    star = sparse.coo_matrix(
        (np.ones(leaves), ([0] * leaves, side * side + np.arange(leaves))), (n, n)
    )
    lattice = grid(side)
    lattice.resize(n, n)
    problem = prepared(node_table(spark, np.zeros((n, 1))), edge_table(spark, lattice + star), 4)
    monkeypatch.setattr(partition, "TASK_STRUCTURE", 2500)
    assignment = partition.assign_blocks(problem)
    keys = spark.range(n).withColumn("key", F.xxhash64("id"))
    block = np.array([row.block for row in keys.join(assignment, "key").orderBy("id").collect()])
    assert len(block) == n
    assert np.bincount(block).max() < 1.6 * n / 4
    src, dst = lattice.nonzero()
    assert np.mean(block[src] != block[dst]) < 0.08  # three in four, if cut at random


def test_the_memory_budget_sets_the_number_of_blocks(spark, monkeypatch):
    nodes = node_table(spark, np.zeros((500, 2)), ids=np.arange(500) % 100)
    edges = edge_table(spark, grid(10))
    assert prepared(nodes, edges, None).blocks == 1
    needed = 8 * (100 * 14 * 2 + 500 * (3 * 2 + 8) + 180 * (5 * 2 + 12) + 280 * (2 * 4 + 3 * 2))
    monkeypatch.setattr(budget, "TASK_BYTES", needed / 2.5)
    assert prepared(nodes, edges, None).blocks == 3


def test_metis_gives_connected_blocks_and_spreads_a_star():
    adjacency = grid(30).tocoo()
    block = partition.cut(np.ones(900), adjacency.row, adjacency.col, adjacency.data, 12)
    inside = block[adjacency.row] == block[adjacency.col]
    kept = sparse.coo_matrix((inside.astype(float), (adjacency.row, adjacency.col)), (900, 900))
    kept.eliminate_zeros()
    assert connected_components(kept, directed=False)[0] == 12

    leaves = np.arange(1, 100_001)
    load = np.append(50_000.0, np.ones(100_000))
    block = partition.cut(load, 0 * leaves, leaves, np.ones(100_000), 8)
    assert np.bincount(block).max() < 1.3 * 100_000 / 8


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.integers(1, 30), st.integers(2, 40), st.floats(0, 1), st.integers(0, 1000))
def test_any_small_graph_is_cut_into_blocks_numbered_without_gaps(n, blocks, density, seed):
    rng = np.random.default_rng(seed)
    a, b = np.nonzero(np.triu(rng.random((n, n)) < density, 1))
    block = partition.cut(rng.lognormal(0, 3, n), a, b, rng.lognormal(0, 9, len(a)), blocks)
    assert len(block) == n
    assert set(block) == set(range(block.max() + 1))
    assert block.max() < blocks


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.integers(2, 50), st.integers(0, 1000))
def test_scales_match_numpy_and_keep_predictions(rows, seed):
    rng = np.random.default_rng(seed)
    features = rng.normal([0, 1e4, 0.1], [1e-3, 1e3, 0], (rows, 3))
    split = rng.integers(1, rows)
    scales = Scales.of(Moments.of(features[:split]) + Moments.of(features[split:]))
    np.testing.assert_allclose(scales.scale, [*features.std(axis=0, ddof=1)[:2], 1], rtol=1e-10)
    standard, x = scales.standardise(features), rng.normal(size=(rows, 4))
    np.testing.assert_allclose(standard.mean(axis=0), 0, atol=1e-10)
    predict = losses.LeastSquares().predict
    original = scales.to_original(x)
    np.testing.assert_allclose(predict(original, features), predict(x, standard), atol=1e-9)
    np.testing.assert_allclose(scales.to_standard(original), x, atol=1e-9)
