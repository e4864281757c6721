"""Momentum with orthogonalised updates (Jordan and others, 2024), for convolution kernels.

PyTorch's own Muon takes only matrices, and computes in bfloat16, which is very slow on most CPUs.
"""

import torch
from torch import Tensor

MOMENTUM = 0.95
WEIGHT_DECAY = 0.03
#: The quintic Newton-Schulz iteration, which moves all singular values close to 1.
COEFFICIENTS, ITERATION_COUNT = (3.4445, -4.775, 2.0315), 5
#: The root mean square of an update, as in AdamW, so that both share one learning rate.
UPDATE_RMS = 0.2


def orthogonalize_matrices(matrices: Tensor) -> Tensor:
    linear, cubic, quintic = COEFFICIENTS
    matrices = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-7)
    for _ in range(ITERATION_COUNT):
        gram = matrices @ matrices.mT
        polynomial = torch.baddbmm(gram, gram, gram, beta=cubic, alpha=quintic)
        matrices = torch.baddbmm(matrices, polynomial, matrices, beta=linear)
    return matrices


class Muon(torch.optim.Optimizer):
    def __init__(self, kernels: list[torch.nn.Parameter]) -> None:
        super().__init__(kernels, {"lr": 0.0})

    @torch.no_grad()
    def step(self) -> None:
        (group,) = self.param_groups
        for shape in dict.fromkeys(kernel.shape for kernel in group["params"]):
            kernels = [kernel for kernel in group["params"] if kernel.shape == shape]
            gradients = torch.stack([kernel.grad for kernel in kernels]).flatten(2)
            momentum = self.state[kernels[0]].setdefault("momentum", torch.zeros_like(gradients))
            momentum.lerp_(gradients, 1 - MOMENTUM)
            updates = orthogonalize_matrices(gradients.lerp(momentum, MOMENTUM))
            updates *= group["lr"] * UPDATE_RMS * max(updates.shape[1:]) ** 0.5
            for kernel, update in zip(kernels, updates, strict=True):
                kernel.mul_(1 - group["lr"] * WEIGHT_DECAY).sub_(update.reshape(shape))
