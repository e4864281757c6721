"""GrabCut (Rother, Kolmogorov and Blake, 2004) for any number of labels, in 2D and 3D."""

import numpy as np

from limner.core.arrays import Floats, Ints
from limner.core.progress import announce
from limner.core.threads import in_chunks
from limner.models.mixture import Mixture
from limner.models.potts import contrast_weights
from limner.numerics.expansion import expand
from limner.numerics.maxflow import GridCut
from limner.numerics.neighbours import Neighbourhood
from limner.numerics.sampling import thinned

UNKNOWN = -1
_SAMPLES, _COMPONENTS, _VARIANCE_FLOOR, _EM_STEPS = 3000, 5, 1e-3, 3


def fit_mixture(samples: Floats) -> Mixture:
    components = min(1 + samples.shape[1] // 60, _COMPONENTS)
    return Mixture.fit(thinned(samples, _SAMPLES), components, _VARIANCE_FLOOR, _EM_STEPS)


class GrabCut:
    """Classes are numbered from 0. ``fixed`` arrays hold a class, or `UNKNOWN`, for each voxel."""

    def __init__(
        self, values: Floats, spacing: Floats, classes: int, strength: float, neighbours: int | None = None
    ) -> None:
        """``values`` are standardised, as ``[channel, ...]``."""
        self.shape, self.classes = values.shape[1:], classes
        self.samples = values.reshape(len(values), -1)
        self.mixtures: list[Mixture] = []
        self._pairs = Neighbourhood.of(self.shape, neighbours)
        self._weights = contrast_weights(self._pairs, self.samples, spacing, strength)
        self._graph: GridCut | None = None
        self._costs: Floats | None = None

    def learn(self, labels: Ints) -> None:
        """Fit each class's mixture to its voxels. One that has none keeps what it had."""

        def fit(number: int) -> Mixture:
            members = self.samples[:, thinned(np.flatnonzero(labels == number), _SAMPLES)]
            if not self.mixtures:
                return fit_mixture(members)
            return (
                self.mixtures[number].refined(members, _VARIANCE_FLOOR, _EM_STEPS)
                if members.size
                else self.mixtures[number]
            )

        self.mixtures, self._costs = [fit(number) for number in range(self.classes)], None

    def costs(self) -> Floats:
        """Each class's negative log-density, as ``[class, voxel]``."""
        if self._costs is None:
            costs = self._costs = np.empty((self.classes, self.samples.shape[1]), np.float32)

            def fill(start: int, stop: int) -> None:
                for cost, mixture in zip(costs, self.mixtures, strict=True):
                    cost[start:stop] = -mixture.log_density(self.samples[:, start:stop])

            in_chunks(fill, costs.shape[1], 1 << 14)
        return self._costs

    def solve(self, fixed: Ints, prior: Floats | float = 0.0, start: Ints | None = None) -> Ints:
        """The best labels under the present mixtures. ``prior[class, voxel]`` adds to the costs."""
        announce("Cutting")
        costs, fixed = self.costs() + prior, fixed.ravel()
        for number, cost in enumerate(costs):
            cost[fixed != UNKNOWN] = np.inf
            cost[fixed == number] = 0
        if self.classes > 2:
            warm = None if start is None else np.where(fixed == UNKNOWN, start.ravel(), fixed)
            return expand(self._pairs, *self._weights, costs, warm).reshape(self.shape)
        self._graph = self._graph or GridCut(self._pairs, *self._weights)
        return self._graph.solve(costs[1] - costs[0]).view(np.int8).reshape(self.shape)
