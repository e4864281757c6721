"""The optimisation loop that every shipped network uses."""

import time
from collections.abc import Callable, Iterator
from pathlib import Path

import torch
from torch import Tensor, nn

from training.muon import Muon

#: Given the index of the first step, yields each step's named loss terms.
type LossStream = Callable[[int], Iterator[dict[str, Tensor]]]

WARMUP_STEPS = 150
CHECKPOINT_INTERVAL = 250


def get_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def train_network(
    network: nn.Module, losses: LossStream, checkpoint_path: Path, step_count: int, learning_rate: float
) -> None:
    """Train until ``step_count``, resuming from ``checkpoint_path`` if it exists.

    Convolution kernels are updated by Muon and the rest by AdamW. The
    learning rate is constant for the first 40% of the steps, then falls linearly to zero.
    """
    kernels = [parameter for parameter in network.parameters() if parameter.ndim > 2]
    others = [parameter for parameter in network.parameters() if parameter.ndim <= 2]
    optimizers: list[torch.optim.Optimizer] = [torch.optim.AdamW(others, weight_decay=0.0, fused=True)]
    if kernels:
        optimizers.append(Muon(kernels))
    first_step = 0
    if checkpoint_path.exists():
        checkpoint = torch.load(checkpoint_path, map_location="cpu")
        network.load_state_dict(checkpoint["network"])
        for optimizer, state in zip(optimizers, checkpoint["optimizers"], strict=True):
            optimizer.load_state_dict(state)
        first_step = checkpoint["step"]

    network.train()
    totals: dict[str, Tensor] = {}
    logged_step, logged_time = first_step, time.monotonic()
    for step, terms in zip(range(first_step + 1, step_count + 1), losses(first_step), strict=False):
        network.zero_grad()
        torch.stack(list(terms.values())).sum().backward()
        nn.utils.clip_grad_norm_(network.parameters(), 2.0)
        schedule = min(step / WARMUP_STEPS, 1.0, (step_count + 1 - step) / (0.6 * step_count))
        for optimizer in optimizers:
            optimizer.param_groups[0]["lr"] = learning_rate * schedule
            optimizer.step()
        totals = {name: totals.get(name, 0) + term.detach() for name, term in terms.items()}
        if step % CHECKPOINT_INTERVAL == 0 or step == step_count:
            elapsed_steps = step - logged_step
            means = " ".join(f"{name} {total.item() / elapsed_steps:.4f}" for name, total in totals.items())
            rate = elapsed_steps / (time.monotonic() - logged_time)
            print(f"step {step}: {rate:.1f} steps/s, {means}", flush=True)
            states = [optimizer.state_dict() for optimizer in optimizers]
            partial_path = checkpoint_path.with_suffix(".partial")
            torch.save({"network": network.state_dict(), "optimizers": states, "step": step}, partial_path)
            partial_path.replace(checkpoint_path)
            totals, logged_step, logged_time = {}, step, time.monotonic()
