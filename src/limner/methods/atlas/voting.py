"""Fusion that looks at labels alone. Voxels on which every rater says the same things are one case."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from limner.core.arrays import Floats, Ints
from limner.core.jit import kernel
from limner.core.threads import in_chunks

_CHUNK = 1 << 13


@dataclass(frozen=True, eq=False)
class Ballots:
    #: For each voxel, its row of ``votes[ballot, rater]``; and how many voxels have each row.
    ballots: Ints
    votes: Ints
    counts: Floats

    @classmethod
    def of(cls, raters: Iterable[Ints]) -> Ballots:
        """``raters`` are arrays of uint8 label numbers. None is kept."""
        ballots, votes, counts = np.zeros(0, np.int32), np.zeros((1, 0), np.uint8), np.zeros(0, np.int32)
        for numbers in raters:
            ballots = ballots if len(ballots) else np.zeros(numbers.size, np.int32)
            rows = np.empty((min(numbers.size, len(votes) * (int(numbers.max()) + 1)), 4), np.int32)
            rows = rows[: _split(ballots, numbers.ravel(), np.full(len(votes), -1, np.int32), rows)]
            votes, counts = np.column_stack([votes[rows[:, 0]], rows[:, 1].astype(np.uint8)]), rows[:, 3]
        return cls(ballots, votes, counts.astype(np.float64))

    def shares(self, labels: int, weights: Floats) -> Floats:
        """``[ballot, label]``: the share of the raters' ``weights`` that each label got."""
        shares = np.zeros((len(self.votes), labels), np.float32)
        for said, weight in zip(self.votes.T, weights / weights.sum(), strict=True):
            shares[np.arange(len(said)), said] += weight
        return shares

    def staple(self, labels: int) -> tuple[Floats, Floats]:
        """Each ballot's chance of each label, and ``[rater, true, said]`` (Warfield and others, 2004)."""
        raters = self.votes.shape[1]
        chances = self.shares(labels, np.ones(raters))
        prior, confusion = self.counts @ chances / self.counts.sum(), np.zeros((raters, labels, labels))
        # There can be several optima. Starting as ITK does, from clear majorities, finds the same one.
        leading = chances >= chances.max(axis=1, keepdims=True) - 1e-6
        clear = leading.sum(axis=1) == 1
        for own, said in zip(confusion, self.votes[clear].T, strict=True):
            np.add.at(own, (said, leading[clear].argmax(axis=1)), self.counts[clear])
        confusion /= confusion.sum(axis=2, keepdims=True).clip(1)

        def some(start: int, stop: int) -> Floats:
            tally = np.zeros_like(confusion)
            _estimate(
                self.votes, self.counts, prior, confusion, chances, tally, np.empty(labels), start, stop
            )
            return tally

        for _ in range(500):
            tally = np.sum(in_chunks(some, len(self.votes), max(_CHUNK, len(self.votes) // 16 + 1)), axis=0)
            before, confusion = confusion, tally / tally.sum(axis=1, keepdims=True).clip(1e-300)
            if np.abs(confusion - before).max() < 1e-6:
                break
        return chances, confusion.transpose(0, 2, 1)


@kernel
def _split(ballots: Ints, numbers: Ints, firsts: Ints, rows: Ints) -> int:
    """Part each ballot by one more rater's vote. A row is: old ballot, vote, next such row, voxels."""
    count, start = 0, 0
    while start < len(ballots):
        old, vote, stop = ballots[start], numbers[start], start + 1
        while stop < len(ballots) and ballots[np.uint64(stop)] == old and numbers[np.uint64(stop)] == vote:
            stop += 1
        row = firsts[old]
        while row >= 0 and rows[row, 1] != vote:
            row = rows[row, 2]
        if row < 0:
            rows[count, 0], rows[count, 1], rows[count, 2], rows[count, 3] = old, vote, firsts[old], 0
            row = firsts[old] = count
            count += 1
        rows[row, 3] += stop - start
        for voxel in range(start, stop if row != old else start):
            ballots[voxel] = row
        start = stop
    return count


@kernel
def _estimate(
    votes: Ints,
    counts: Floats,
    prior: Floats,
    confusion: Floats,
    chances: Floats,
    tally: Floats,
    odds: Floats,
    start: int,
    stop: int,
) -> None:
    """Both are ``[rater, said, true]``. Chances stay as they are where ``confusion`` allows no label."""
    for ballot in range(start, stop):
        total = 1.0
        for label in range(len(odds)):
            odds[label] = prior[label]
        for rater in range(votes.shape[1]):
            likelihoods, scale, total = confusion[rater, votes[ballot, rater]], 1 / total, 0.0
            for label in range(len(odds)):
                odds[label] *= likelihoods[label] * scale  # or many raters would underflow
                total += odds[label]
        for label in range(len(odds)):
            if total > 0:
                chances[ballot, label] = odds[label] / total
            odds[label] = counts[ballot] * (odds[label] / total if total > 0 else chances[ballot, label])
        for rater in range(votes.shape[1]):
            sums = tally[rater, votes[ballot, rater]]
            for label in range(len(odds)):
                sums[label] += odds[label]
