"""Joining pieces of blocks into components or clusters across the cut edges."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nl_spark._typing import Floats, Ints, Mask
from nl_spark.network import Graph
from nl_spark.solver.block import Block
from nl_spark.solver.clusters import first_members
from nl_spark.vectors import means


@dataclass(frozen=True)
class Pieces:
    """Those pieces of one block that are linked to other blocks."""

    number: Ints  # (k,) as the block numbers them
    label: NDArray[Any]  # (k,) the smallest id
    size: Floats  # (k,) nodes
    mean: Floats  # (k, any) of some values of the nodes


@dataclass(frozen=True)
class Links:
    """A block's request: its pieces, and for each linking cut edge its piece and the far block."""

    pieces: Pieces
    piece: Ints
    far_block: Ints


def request(block: Block, piece: Ints, k: int, linking: Mask, values: Floats) -> Links:
    """Describe the pieces (n,) that the `linking` cut edges touch, with the means of `values`."""
    number, place = np.unique(piece[block.cut_node[linking]], return_inverse=True)
    label = block.ids[first_members(piece)[number]]
    size, mean = np.bincount(piece)[number] * 1.0, means(values, piece, k)[number]
    far_block = block.cut_block[linking].astype(np.int32)
    return Links(Pieces(number, label, size, mean), place.astype(np.uint32), far_block)


def answer(requests: dict[int, Links]) -> tuple[dict[int, Pieces], int]:
    """Give each piece the label, size and mean of its whole; count the pieces lost by joining."""
    parts = [links.pieces for links in requests.values()]
    first = np.cumsum([0] + [len(part.number) for part in parts])
    near, far = pair_up({index: links.far_block for index, links in requests.items()})
    ends = np.concatenate([r.piece + f for r, f in zip(requests.values(), first, strict=False)])
    whole, k = Graph.of(first[-1], ends[near], ends[far], np.ones(len(near))).components

    size, label = (np.concatenate([getattr(p, name) for p in parts]) for name in ("size", "label"))
    mean = means(np.concatenate([part.mean for part in parts]), whole, k, size)
    order = np.argsort(label)
    label = label[order[np.unique(whole[order], return_index=True)[1]]]
    size = np.bincount(whole, size, k)
    replies = {
        index: Pieces(part.number, label[own], size[own], mean[own])
        for index, part, own in zip(requests, parts, np.split(whole, first[1:-1]), strict=True)
    }
    return replies, int(first[-1]) - k


def pair_up(far_blocks: dict[int, Ints]) -> tuple[Ints, Ints]:
    """Find the two places of each cut edge when all blocks' lists are put end to end.

    The first is in the list of the lower block, if the lists come in the order of the blocks.
    """
    own = np.repeat(list(far_blocks), [len(far) for far in far_blocks.values()])
    far = np.concatenate(list(far_blocks.values()))
    upward, downward = np.flatnonzero(own < far), np.flatnonzero(own > far)
    return upward, downward[np.argsort(far[downward], kind="stable")]
