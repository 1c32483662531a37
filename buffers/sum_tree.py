"""Sampling in proportion to mass, at a cost that barely grows with the number of leaves."""

import torch
from torch import Tensor

# A wide, shallow tree needs few tensor ops: a million leaves take two levels of parents.
FANOUT = 16
TOP_SIZE = 4096
# Less than any float32 mass, and more than none.
TINY = 1e-300


class SumTree:
    """Non-negative masses under levels of float64 sums, and of maxima if `track_max`.

    A parent is always recomputed from its children, so rounding errors never build up.
    """

    def __init__(self, size: int, device: torch.device, track_max: bool = False) -> None:
        top, depth = size, 0
        while top > TOP_SIZE:
            top, depth = -(-top // FANOUT), depth + 1
        sizes = [top * FANOUT**level for level in reversed(range(depth))]
        self.leaves = torch.zeros(top * FANOUT**depth, device=device)
        self.sums = [self.leaves]
        self.sums += [torch.zeros(n, dtype=torch.float64, device=device) for n in sizes]
        self.maxima = [self.leaves]
        self.maxima += [torch.zeros(n, device=device) for n in sizes if track_max]

    def total(self) -> Tensor:
        return self.sums[-1].sum(dtype=torch.float64)

    def largest(self) -> Tensor:
        return self.maxima[-1].amax()

    def set(self, index: Tensor, mass: Tensor) -> None:
        """Set the leaves at `index`. A repeated index gets the largest of its masses."""
        self.leaves.scatter_reduce_(0, index, mass, "amax", include_self=False)
        if len(index) * FANOUT > len(self.leaves):
            return self.rebuild()
        for level in range(1, len(self.sums)):
            index = index // FANOUT
            children = _children(self.sums[level - 1], index)
            self.sums[level].index_copy_(0, index, children.sum(1, dtype=torch.float64))
            if level < len(self.maxima):
                if level > 1:  # Both trees have the same leaves.
                    children = _children(self.maxima[level - 1], index)
                self.maxima[level].index_copy_(0, index, children.amax(1))

    def rebuild(self) -> None:
        """Recompute every parent, after `leaves` was written directly."""
        for below, sums in zip(self.sums, self.sums[1:], strict=False):
            sums.copy_(below.view(-1, FANOUT).sum(1, dtype=torch.float64))
        for below, maxima in zip(self.maxima, self.maxima[1:], strict=False):
            maxima.copy_(below.view(-1, FANOUT).amax(1))

    def find(self, fraction: Tensor) -> Tensor:
        """The leaf at each `fraction` of the total mass. Its mass is positive, even at 0 and 1."""
        edges = self.sums[-1].cumsum(0, dtype=torch.float64)
        target = (fraction * edges[-1]).unsqueeze(1)
        index = child = _pick(edges, target)
        for level in range(len(self.sums) - 1, 0, -1):
            end = edges.expand(len(target), -1).gather(1, child)
            target = target - end + self.sums[level].take(index)  # Now from the node's start.
            edges = _children(self.sums[level - 1], index.view(-1)).cumsum(1, dtype=torch.float64)
            child = _pick(edges, target)
            index = child.add(index, alpha=FANOUT)
        return index.view(-1)


def _children(level: Tensor, parent: Tensor) -> Tensor:
    return level.view(-1, FANOUT).index_select(0, parent)


def _pick(edges: Tensor, target: Tensor) -> Tensor:
    """The interval that holds `target`, which rounding may have left just outside them all."""
    return torch.searchsorted(edges, target.clamp(min=TINY).minimum(edges[..., -1:]))
