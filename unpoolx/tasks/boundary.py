"""The boundary F1 of the SegNet paper, as the authors' computeBFmeasure.m defines it."""

import math

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import breadth_first_order, maximum_flow
from scipy.spatial import KDTree
from torch import Tensor

TOLERANCE = 0.0075  # of the image's diagonal: 4.5 pixels at 360x480
MAX_EXACT_PIXELS = 1_000_000  # in one class's two boundaries
MAX_CELLS = 100_000  # that a longer boundary is gathered into
FIRST_PAIRS, ROUND_PAIRS = 8_000_000, 300_000  # that the network starts with, and a round adds
MAX_PAIRS, MAX_WORK = 16_000_000, 1_000_000_000  # in the network at once, and over all rounds


class LowerBound(float):
    """A count or score that may fall short of the true one."""


def boundary_f1(truth: Tensor, prediction: Tensor, num_classes: int) -> float | None:
    """One image's F1, averaged over the classes that have a boundary in either H x W mask.

    None if no class has one. Void is not a class, but nor is it masked: a class's edge against
    void counts like any other.
    """
    if truth.ndim != 2 or truth.shape != prediction.shape:
        shapes = f"{tuple(truth.shape)} and {tuple(prediction.shape)}"
        raise ValueError(f"Expected two H x W masks of one size, not {shapes}.")
    masks = truth.cpu().numpy(), prediction.cpu().numpy()
    radius = TOLERANCE * math.hypot(*truth.shape)
    scores, exact = [], True
    for label in range(num_classes):
        true, predicted = (boundary(mask == label) for mask in masks)
        if pixels := np.count_nonzero(true) + np.count_nonzero(predicted):
            matches = count_matches(true, predicted, radius)
            # With m matches, 2PR / (P + R) comes to 2m / (true + predicted pixels).
            scores.append(2 * matches / pixels)
            exact &= not isinstance(matches, LowerBound)
    return (float if exact else LowerBound)(np.mean(scores)) if scores else None


def boundary(region: np.ndarray) -> np.ndarray:
    """The pixels that are the top-left corner of a 2x2 block with both values in it."""
    edge = np.zeros_like(region)
    corner = region[:-1, :-1]
    edge[:-1, :-1] = (
        (corner != region[:-1, 1:]) | (corner != region[1:, :-1]) | (corner != region[1:, 1:])
    )
    return edge


def count_matches(first: np.ndarray, second: np.ndarray, radius: float) -> float:
    """The most pixels of two boundaries that pair off one to one, at most `radius` apart.

    The authors find a minimum-cost assignment in which an unmatched pixel costs far more than any
    match. F1 needs only the number of matches, which is much quicker to find. Boundaries like noise
    are gathered into square cells, which pair off only if all their pixels could: a lower bound.
    """
    first, second = sorted((first, second), key=np.count_nonzero)
    fewer, more = np.count_nonzero(first), np.count_nonzero(second)
    if not fewer:
        return 0
    side = 1 if fewer + more <= MAX_EXACT_PIXELS else math.ceil(math.sqrt(first.size / MAX_CELLS))
    reach = max(radius - (side - 1) * math.sqrt(2), 0)
    reach = math.sqrt(math.floor(reach**2) + 0.5)  # between two squared distances, so never a tie
    matches, finished = _largest_flow(*_cells(first, side), *_cells(second, side), reach)
    return matches if matches == fewer or (finished and side == 1) else LowerBound(matches)


def _cells(edge: np.ndarray, side: int) -> tuple[np.ndarray, np.ndarray]:
    """The corners of the square cells that hold boundary pixels, and how many each holds."""
    if side > 1:
        edge = np.pad(edge, [(0, -length % side) for length in edge.shape])
        edge = edge.reshape(len(edge) // side, side, -1, side).sum((1, 3))
    places = np.flatnonzero(edge)
    return np.stack(np.divmod(places, edge.shape[1]), 1) * side, edge.ravel()[places]


def _largest_flow(
    starts: np.ndarray, supply: np.ndarray, ends: np.ndarray, demand: np.ndarray, reach: float
) -> tuple[int, bool]:
    """The flow from `starts` to the `ends` within reach, and whether it is known to be the largest.

    Such pairs grow with the square of the image's side, so the network holds only a sample. Each
    round adds a sample of those that cross its minimum cut. When none does, the cut is one of the
    whole network too, and no flow is larger. It is a flow even for single pixels, because scipy's
    `maximum_bipartite_matching` stalls where lines run side by side.
    """
    source, sink = len(starts) + len(ends), len(starts) + len(ends) + 1
    start_nodes, end_nodes = np.split(np.arange(source, dtype=np.int32), [len(starts)])
    points, generator = np.concatenate([starts, ends]), np.random.default_rng(0)

    def edges(tails: np.ndarray, heads: np.ndarray, capacities: np.ndarray) -> csr_array:
        return csr_array((capacities, (tails, heads)), shape=(sink + 1, sink + 1), dtype=np.int32)

    def sample(tails: np.ndarray, heads: np.ndarray, most: int) -> tuple[csr_array, int]:
        """Edges for a sample of the pairs within reach, and the number of all such pairs."""
        count = int(KDTree(points[tails]).count_neighbors(KDTree(points[heads]), reach))
        # Points are dealt into layers that lie out of each other's reach.
        layers = 1 + count // most
        one, other = (
            KDTree(np.c_[points[nodes], generator.integers(layers, size=len(nodes)) * 2 * reach])
            for nodes in (tails, heads)
        )
        pairs = one.sparse_distance_matrix(other, reach, output_type="ndarray")
        tails, heads = tails[pairs["i"]], heads[pairs["j"]]
        return edges(tails, heads, supply[tails] + np.int32(1)), count  # never used up

    residual = edges(np.full_like(start_nodes, source), start_nodes, supply)
    residual += edges(end_nodes, np.full_like(end_nodes, sink), demand)
    added, count = sample(start_nodes, end_nodes, FIRST_PAIRS)
    total, work, is_whole = 0, 0, added.nnz == count
    most = min(supply.sum(), demand.sum())
    while count and work < MAX_WORK and residual.nnz < MAX_PAIRS:
        residual += added
        found = maximum_flow(residual, source, sink)
        total, work = total + int(found.flow_value), work + residual.nnz
        if is_whole or total == most:
            return total, True
        residual -= found.flow
        residual.eliminate_zeros()
        reached = np.zeros(sink + 1, bool)
        reached[breadth_first_order(residual, source, return_predecessors=False)] = True
        added, count = sample(
            start_nodes[reached[start_nodes]], end_nodes[~reached[end_nodes]], ROUND_PAIRS
        )
        if 0 < count < source:  # so few would move the cut a pixel a round: fill in around them
            crossing = KDTree(points[np.flatnonzero(np.diff(added.indptr))])
            near = crossing.query(starts, distance_upper_bound=reach)[0] < np.inf
            added += sample(start_nodes[near], end_nodes, ROUND_PAIRS)[0]
    return total, not count
