"""A particle filter that knows nothing of its model, stepped from Python or from a kernel.

At each ``step`` from 1 up the model's loop does::

    select(swarm, step, scheme, threshold, uniforms)    # copies states, resampling if need be
    ...                                                 # move swarm.states[step] in place
    status = weigh(swarm, step, log_likelihoods)

Random numbers come from the caller, so a run is repeatable on any thread.
"""

import math
from typing import NamedTuple

import numpy as np

from limner.core.arrays import Floats, Ints
from limner.core.jit import kernel

#: Resampling schemes. SIR draws independently (multinomial); the others spread their draws evenly.
SIR, STRATIFIED, SYSTEMATIC = 0, 1, 2
#: What `weigh` returns: all is well; one particle has nearly all the weight; none is possible.
HEALTHY, DEGENERATE, COLLAPSED = 0, 1, 2


class Swarm(NamedTuple):
    """The particles of every step so far."""

    #: Indexed ``[step, particle, component]``.
    states: Floats
    #: Each particle's index in the step before.
    parents: Ints
    #: Normalised at each step.
    log_weights: Floats
    #: Their exponentials, kept because every summary needs them.
    weights: Floats

    @classmethod
    def empty(cls, steps: int, particles: int, components: int) -> Swarm:
        shape = (steps, particles)
        return cls(
            np.empty((*shape, components)), np.empty(shape, np.int32), np.empty(shape), np.empty(shape)
        )


@kernel
def reset_weights(swarm: Swarm, step: int) -> None:
    """Give all particles the same weight. Call it once step 0 is filled."""
    count = swarm.weights.shape[1]
    for n in range(count):
        swarm.log_weights[step, n], swarm.weights[step, n] = -math.log(count), 1.0 / count


@kernel
def effective_size(weights: Floats) -> float:
    """How many equally weighted particles the normalised ``weights`` are worth."""
    squares = 0.0
    for weight in weights:
        squares += weight * weight
    return 1.0 / squares


@kernel
def resample(weights: Floats, scheme: int, uniforms: Floats, chosen: Ints) -> None:
    """Fill ``chosen`` with rising indices drawn by weight, using as many ``uniforms`` in [0, 1)."""
    count = len(chosen)
    index, reached, above = 0, weights[0], 1.0
    for n in range(count):
        if scheme == SIR:
            above *= (1.0 - uniforms[n]) ** (1.0 / (count - n))  # independent draws, already sorted
            position = 1.0 - above
        else:
            position = (n + uniforms[n if scheme == STRATIFIED else 0]) / count
        while reached <= position and index < len(weights) - 1:
            index += 1
            reached += weights[index]
        chosen[n] = index


@kernel
def select(swarm: Swarm, step: int, scheme: int, threshold: float, uniforms: Floats) -> None:
    """Start ``step`` from the step before, resampled if its effective share is under ``threshold``."""
    _, count, components = swarm.states.shape
    parents = swarm.parents[step]
    if effective_size(swarm.weights[step - 1]) < threshold * count:
        resample(swarm.weights[step - 1], scheme, uniforms, parents)
        reset_weights(swarm, step)
    else:
        for n in range(count):
            parents[n] = n
            swarm.log_weights[step, n] = swarm.log_weights[step - 1, n]
            swarm.weights[step, n] = swarm.weights[step - 1, n]
    for n in range(count):
        for component in range(components):
            swarm.states[step, n, component] = swarm.states[step - 1, parents[n], component]


@kernel
def weigh(swarm: Swarm, step: int, log_likelihoods: Floats) -> int:
    """Multiply the weights by the likelihoods. On collapse the weights stay as they were."""
    logs, weights = swarm.log_weights[step], swarm.weights[step]
    largest = -math.inf
    for n in range(len(logs)):
        if logs[n] + log_likelihoods[n] > largest:
            largest = logs[n] + log_likelihoods[n]
    if not math.isfinite(largest):
        return COLLAPSED
    total = 0.0
    for n in range(len(logs)):
        logs[n] = -math.inf if math.isnan(log_likelihoods[n]) else logs[n] + log_likelihoods[n] - largest
        weights[n] = math.exp(logs[n])
        total += weights[n]
    for n in range(len(logs)):
        logs[n] -= math.log(total)
        weights[n] /= total
    return DEGENERATE if effective_size(weights) < min(1.5, len(logs)) else HEALTHY


@kernel
def reinforce(log_likelihoods: Floats, uniform: float) -> tuple[int, float]:
    """Reinforced SIR: keep one of a particle's trial moves, drawn by likelihood.

    Returns its index and the log of the trials' mean likelihood. That mean, and not the kept
    move's own likelihood, is the weight that leaves the filter unbiased.
    """
    largest = log_likelihoods[heaviest(log_likelihoods)]
    if len(log_likelihoods) == 1 or not math.isfinite(largest):
        return 0, largest
    total = 0.0
    for value in log_likelihoods:
        total += math.exp(value - largest)
    kept, remaining = 0, uniform * total - math.exp(log_likelihoods[0] - largest)
    while remaining >= 0.0 and kept < len(log_likelihoods) - 1:
        kept += 1
        remaining -= math.exp(log_likelihoods[kept] - largest)
    return kept, largest + math.log(total / len(log_likelihoods))


@kernel
def heaviest(weights: Floats) -> int:
    best = 0
    for n in range(len(weights)):
        if weights[n] > weights[best]:
            best = n
    return best


@kernel
def lineage(swarm: Swarm, step: int, particle: int, ancestors: Ints) -> None:
    """Fill ``ancestors[: step + 1]`` with the particle's index at each step of its history."""
    ancestors[step] = particle
    for earlier in range(step, 0, -1):
        ancestors[earlier - 1] = swarm.parents[earlier, ancestors[earlier]]


@kernel
def hindsight_weights(swarm: Swarm, step: int, later: int, weights: Floats) -> None:
    """Fixed-lag smoothing: weigh each particle of ``step`` by its descendants at step ``later``."""
    for n in range(len(weights)):
        weights[n] = 0.0
    for n in range(len(weights)):
        ancestor = n
        for between in range(later, step, -1):
            ancestor = swarm.parents[between, ancestor]
        weights[ancestor] += swarm.weights[later, n]
