"""Small numbers for label values, given out as the values turn up."""

import numpy as np

from limner.core.arrays import Array, Ints
from limner.core.errors import InputError
from limner.core.image import label_type
from limner.core.jit import kernel

MAX_LABELS = 255


class Numbering:
    def __init__(self, expected: Ints | None = None) -> None:
        self._numbers = {0: 0}
        if expected is not None:
            self._of(expected)

    def __len__(self) -> int:
        return len(self._numbers)

    @property
    def values(self) -> Ints:
        """The value that each number stands for. Number 0 is the background."""
        return np.array(list(self._numbers), label_type(min(self._numbers), max(self._numbers)))

    def __call__(self, labels: Array) -> Ints:
        """``labels`` as uint8 numbers."""
        numbers = np.zeros(labels.shape, np.uint8)
        if labels.dtype == np.uint8:
            flat, present = np.require(labels, requirements=["C", "W"]).ravel(), np.zeros(256, np.uint8)
            _mark(flat, present)
            present[present > 0] = self._of(np.flatnonzero(present))
            _look_up(flat, present, numbers.ravel())
        else:
            values, places = np.unique(labels[marked := labels != 0], return_inverse=True)
            numbers[marked] = self._of(values)[places]
        return numbers

    def _of(self, values: Ints) -> Ints:
        if len(self._numbers.keys() | values[: 2 * MAX_LABELS].tolist()) > MAX_LABELS + 1:
            raise InputError(f"there are over {MAX_LABELS} labels: are these scans, and not their labels?")
        return np.array(
            [self._numbers.setdefault(value, len(self._numbers)) for value in values.tolist()], np.uint8
        )


@kernel
def _mark(labels: Ints, present: Ints) -> None:
    for label in labels:
        if not present[label]:
            present[label] = 1


@kernel
def _look_up(labels: Ints, table: Ints, numbers: Ints) -> None:
    for n in range(len(labels)):
        numbers[n] = table[labels[n]]
