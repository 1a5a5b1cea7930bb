"""Muon (Jordan et al., 2024) in float32. `torch.optim.Muon` uses bfloat16, which most CPUs only emulate."""

from collections.abc import Iterable

import torch
from torch import Tensor

MOMENTUM = 0.95
ADAM_UPDATE_RMS = 0.2  # updates are scaled to this, so that Muon and Adam can share a learning rate
NEWTON_SCHULZ_COEFFICIENTS, NEWTON_SCHULZ_STEP_COUNT = (3.4445, -4.775, 2.0315), 5  # from Jordan et al.


class Muon(torch.optim.Optimizer):
    """Nesterov momentum, with each weight matrix's update orthogonalized."""

    def __init__(self, matrices: Iterable[Tensor], lr: float, weight_decay: float) -> None:
        super().__init__(matrices, {"lr": lr, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for weights in group["params"]:
                momentum = self.state[weights].setdefault("momentum", torch.zeros_like(weights))
                momentum.lerp_(weights.grad, 1 - MOMENTUM)
                update = _orthogonalize(weights.grad.lerp(momentum, MOMENTUM).flatten(1))
                step_size = ADAM_UPDATE_RMS * group["lr"] * max(update.shape) ** 0.5
                weights.mul_(1 - group["lr"] * group["weight_decay"])
                weights.sub_(update.reshape(weights.shape), alpha=step_size)


def _orthogonalize(matrix: Tensor) -> Tensor:
    """Bring every singular value near 1 by Newton-Schulz iteration."""
    if len(matrix) > matrix.shape[1]:
        return _orthogonalize(matrix.T).T
    linear, cubic, quintic = NEWTON_SCHULZ_COEFFICIENTS
    matrix = matrix / (matrix.norm() + 1e-7)
    for _ in range(NEWTON_SCHULZ_STEP_COUNT):
        gram = matrix @ matrix.T
        matrix = linear * matrix + (quintic * gram @ gram + cubic * gram) @ matrix
    return matrix
