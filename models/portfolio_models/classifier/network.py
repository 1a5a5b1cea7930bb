"""The 1D CNN-LSTM that classifies an air handler's day, and its weight files."""

from functools import lru_cache
from importlib.resources import files

import safetensors.torch
import torch
from torch import Tensor, nn
from torch.nn import functional

from portfolio.analysis.classifier import Prediction
from portfolio.core.errors import InputError
from portfolio.core.timeseries import BoolArray, FloatArray
from portfolio.equipment.ahu.classification import ACTUATORS, CLASSES

FORMAT_VERSION = 1
FEATURE_COUNT = 43
PRETRAINED_WEIGHTS_PATH = files("portfolio_models.classifier") / "weights" / "ahu.safetensors"
# Scales the network's magnitude outputs, which are of order 1: a position is unscaled, and a bias is in 4 K.
MAGNITUDE_SCALE = torch.tensor([1.0 if component in ACTUATORS else 4.0 for component, _ in CLASSES])
MASKED_LOGIT = -1e4
# Layer names in weight files, by attribute. Users' fine-tuned files have these names.
STORED_LAYER_NAMES = {
    "segment_encoder": "stretch",
    "convolution": "convolve",
    "lstm": "lstm",
    "day_encoder": "verdict",
    "class_head": "cause",
    "magnitude_head": "magnitude",
    "activity_head": "showing",
}


class SwiGLU(nn.Module):
    """A gated linear unit: half of the channels gate the other half."""

    def forward(self, channels: Tensor) -> Tensor:
        gate, value = channels.chunk(2, dim=-1)
        return functional.silu(gate) * value


class ClassifierNetwork(nn.Module):
    """A convolution over time finds local symptoms, and an LSTM relates them across the day.

    The gated layers multiply their inputs, as the physics does: a command times a temperature difference.
    """

    def __init__(self, width: int = 64, lstm_size: int = 40):
        super().__init__()
        self.segment_encoder = nn.Sequential(
            nn.Linear(FEATURE_COUNT, 4 * width), SwiGLU(), nn.Linear(2 * width, width)
        )
        self.convolution = nn.Conv1d(width, width, 2, stride=2)
        self.lstm = nn.LSTM(width, lstm_size, batch_first=True, bidirectional=True)
        sequence_width = width + 2 * lstm_size
        self.day_encoder = nn.Sequential(nn.Linear(2 * (sequence_width + width), 4 * width), SwiGLU())
        self.class_head = nn.Linear(2 * width, len(CLASSES))
        self.magnitude_head = nn.Linear(2 * width, len(CLASSES))
        self.activity_head = nn.Linear(sequence_width, 2)  # a step of the sequence covers two segments

    def forward(self, features: Tensor, class_mask: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Map `features` (day, segment, feature) to three outputs.

        Returns:
            Class logits (day, class), limited to `class_mask`; each class's magnitude (day, class), as a
            position or in K; and the logit that the fault has an effect in each segment (day, segment).
        """
        segments = self.segment_encoder(features)
        local = functional.silu(self.convolution(segments.mT).mT)
        sequence = torch.cat([local, self.lstm(local)[0]], dim=2)
        pooled = [pool(part, dim=1) for part in (sequence, segments) for pool in (torch.mean, torch.amax)]
        day = self.day_encoder(torch.cat(pooled, dim=1))
        logits = self.class_head(day).masked_fill(~class_mask, MASKED_LOGIT)
        return logits, self.magnitude_head(day) * MAGNITUDE_SCALE, self.activity_head(sequence).flatten(1)

    @torch.inference_mode()
    def predict(self, features: FloatArray, possible: BoolArray) -> Prediction:
        logits, magnitudes, activity = self(torch.from_numpy(features), torch.from_numpy(possible))
        return Prediction(logits.softmax(dim=1).numpy(), magnitudes.numpy(), activity.sigmoid().numpy())

    def to_bytes(self) -> bytes:
        weights = {_to_stored_name(name): value.half() for name, value in self.state_dict().items()}
        return safetensors.torch.save(weights | {"format": torch.tensor(FORMAT_VERSION)})


@lru_cache(maxsize=4)
def load_classifier(data: bytes | None = None) -> ClassifierNetwork:
    """Load the weight file `data`, or the pre-trained one. The result is cached: copy it before training."""
    try:
        weights = safetensors.torch.load(PRETRAINED_WEIGHTS_PATH.read_bytes() if data is None else data)
    except safetensors.SafetensorError as error:
        raise InputError(f"the classifier's weights are damaged ({error}): train again") from error
    if weights.pop("format", None) != FORMAT_VERSION:
        raise InputError("the classifier's weights come from another version of Portfolio FDD: train again")
    with torch.random.fork_rng(devices=[]):  # the default would initialize every GPU
        network = ClassifierNetwork()
    network.load_state_dict({name: weights[_to_stored_name(name)] for name in network.state_dict()})
    return network.eval()


def _to_stored_name(parameter_name: str) -> str:
    layer, _, suffix = parameter_name.partition(".")
    return f"{STORED_LAYER_NAMES[layer]}.{suffix}"
