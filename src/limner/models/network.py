"""A small perceptron that tells inside from outside. scikit-learn trains it; it is kept as plain arrays."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from limner.core.arrays import Bools, Floats
from limner.core.threads import in_chunks, serial_algebra

_CHUNK = 2048  # voxels whose features and activations fit the processor's cache


@dataclass(frozen=True, eq=False)
class Network:
    #: For each layer, ``[outputs, inputs]`` and ``[outputs]``.
    weights: list[Floats]
    biases: list[Floats]

    @classmethod
    def fit(
        cls,
        features: Floats,
        inside: Bools,
        hidden: tuple[int, ...],
        schedule: list[tuple[float, int]],
        *,
        seed: int,
        batch: int = 512,
        decay: float = 0.01,
        shuffle: bool = True,
    ) -> Network:
        """Learn from ``features[sample, feature]``, which is overwritten.

        ``schedule`` lists learning rates, each with its number of passes over the samples. Samples that
        come in a random order need no ``shuffle``, which is a quarter of a small network's time.
        """
        from sklearn.exceptions import ConvergenceWarning
        from sklearn.neural_network import MLPClassifier

        some = features[:: len(features) // 20_000 + 1]
        mean, spread = some.mean(axis=0), some.std(axis=0) + np.float32(1e-3)
        features -= mean
        features /= spread
        learner = MLPClassifier(
            hidden,
            alpha=decay,
            batch_size=min(batch, len(features)),
            random_state=np.random.RandomState(np.random.MT19937(seed)),
            shuffle=shuffle,
            warm_start=True,
        )
        warnings.filterwarnings("ignore", category=ConvergenceWarning)  # the number of passes is deliberate
        with serial_algebra():
            for rate, passes in schedule:
                learner.set_params(learning_rate_init=rate, max_iter=passes).fit(features, inside)
        weights = [np.ascontiguousarray(layer.T, np.float32) for layer in learner.coefs_]
        biases = [layer.astype(np.float32) for layer in learner.intercepts_]
        weights[0] /= spread
        biases[0] -= (weights[0] * mean).sum(axis=1)
        # Weights that decay to almost nothing become denormal numbers, which are slow to multiply.
        return cls([np.where(np.abs(layer) < 1e-12, 0, layer) for layer in weights], biases)

    def odds(self, features: Callable[[int, int], Floats], count: int) -> Floats:
        """The log odds of lying inside. ``features(start, stop)`` gives ``[feature, sample]``."""
        result = np.empty(count, np.float32)

        def some(start: int, stop: int) -> None:
            values = features(start, stop)
            for layer, (weights, biases) in enumerate(zip(self.weights, self.biases, strict=True)):
                values = weights @ (np.maximum(values, 0, out=values) if layer else values)
                values += biases[:, None]
            result[start:stop] = values[0]

        with serial_algebra():
            in_chunks(some, count, _CHUNK)
        return result
