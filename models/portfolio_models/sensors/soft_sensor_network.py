"""The CNN-BiLSTM-attention network that predicts the residuals of the soft sensors' ridge regressions."""

from collections.abc import Sequence
from copy import deepcopy

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from portfolio.analysis.sensors.calibration import TrainingExample
from portfolio.analysis.sensors.soft_sensors import WINDOW_LENGTH
from portfolio.core.timeseries import FloatArray
from portfolio_models.runtime import get_training_device, use_fixed_seed

HIDDEN_SIZE = 16
BATCH_SIZE, VALIDATION_INTERVAL, MAX_VALIDATION_COUNT, PATIENCE = 64, 20, 15, 3


class SoftSensorNet(nn.Module):
    def __init__(self, channel_count: int, relations: int) -> None:
        super().__init__()
        self.convolve = nn.Conv1d(channel_count, HIDDEN_SIZE, 3, padding=1, padding_mode="replicate")
        self.relation = nn.Embedding(relations, HIDDEN_SIZE)
        self.lstm = nn.LSTM(HIDDEN_SIZE, HIDDEN_SIZE // 2, batch_first=True, bidirectional=True)
        self.attend = nn.Linear(HIDDEN_SIZE, 3 * HIDDEN_SIZE)
        self.read = nn.Embedding(relations, 2 * HIDDEN_SIZE)
        nn.init.zeros_(self.read.weight)

    def forward(self, windows: Tensor, relation: Tensor) -> Tensor:
        local = torch.relu(self.convolve(windows.mT).mT + 0.3 * self.relation(relation)[:, None])
        states = self.lstm(local)[0]
        attended = functional.scaled_dot_product_attention(*self.attend(states).chunk(3, dim=-1))
        return (torch.cat([states, attended], dim=-1) * self.read(relation)[:, None]).sum(dim=-1)

    @torch.inference_mode()
    def correct(self, inputs: FloatArray, relation_indexes: NDArray[np.int64]) -> FloatArray:
        """Implement `Corrector`. The sequences are split into windows."""
        windows = _split_into_windows(inputs)
        window_relations = torch.from_numpy(relation_indexes).repeat_interleave(len(windows) // len(inputs))
        return self(windows, window_relations).reshape(len(inputs), -1)[:, : inputs.shape[1]].numpy()


def train_soft_sensor_network(
    training: Sequence[TrainingExample], validation: Sequence[TrainingExample]
) -> SoftSensorNet:
    """Train with AdamW on random windows of `training`, with early stopping on `validation`."""
    device = get_training_device()
    with use_fixed_seed() as random:
        net = SoftSensorNet(training[0][0].shape[1], 1 + max(relation for _, relation, _ in training)).to(
            device
        )
        optimizer = torch.optim.AdamW(net.parameters(), lr=1e-2, weight_decay=0.05, fused=True)
        inputs, relations, errors, starts = _build_windows(training, device)
        validation_data = _build_windows(validation, device)
        best_weights, best_loss, stale_count = deepcopy(net.state_dict()), float("inf"), 0
        for _ in range(MAX_VALIDATION_COUNT):
            with torch.no_grad():
                loss = float(_compute_loss(net, *validation_data[:3], validation_data[3][::WINDOW_LENGTH]))
            stale_count += 1
            if loss < best_loss:
                best_weights, best_loss, stale_count = deepcopy(net.state_dict()), loss, 0
            if stale_count == PATIENCE:
                break
            for batch in torch.from_numpy(
                random.integers(len(starts), size=(VALIDATION_INTERVAL, BATCH_SIZE))
            ):
                optimizer.zero_grad()
                _compute_loss(net, inputs, relations, errors, starts[batch]).backward()
                optimizer.step()
    net.load_state_dict(best_weights)
    return net.cpu().eval()


def _compute_loss(
    net: SoftSensorNet, inputs: Tensor, relations: Tensor, errors: Tensor, starts: Tensor
) -> Tensor:
    indexes = starts[:, None] + torch.arange(WINDOW_LENGTH, device=starts.device)
    target = errors[indexes]
    loss = functional.huber_loss(
        net(inputs[indexes], relations[starts]), target.nan_to_num(), reduction="none"
    )
    return (loss * target.isfinite()).mean()


def _build_windows(
    examples: Sequence[TrainingExample], device: torch.device
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Concatenate the examples. Return inputs, relation indexes, targets, and all valid window starts."""
    inputs = torch.cat([_split_into_windows(x[None]).flatten(0, 1) for x, _, _ in examples])
    padded = [
        np.append(e, np.full(-len(e) % WINDOW_LENGTH, np.nan)).astype(np.float32) for _, _, e in examples
    ]
    lengths = [len(errors) for errors in padded]
    relations = np.repeat([relation for _, relation, _ in examples], lengths)
    starts = np.concatenate(
        [
            np.arange(end - n, end - WINDOW_LENGTH + 1)
            for n, end in zip(lengths, np.cumsum(lengths), strict=True)
        ]
    )
    relation, errors, start = (
        torch.from_numpy(a).to(device) for a in (relations, np.concatenate(padded), starts)
    )
    return inputs.to(device), relation, errors, start


def _split_into_windows(inputs: FloatArray) -> Tensor:
    length = inputs.shape[1]
    padded = inputs[:, np.minimum(np.arange(length + -length % WINDOW_LENGTH), length - 1)]
    return torch.from_numpy(np.ascontiguousarray(padded)).reshape(-1, WINDOW_LENGTH, inputs.shape[2])
