"""A machine's model as one safetensors file: arrays as tensors, and all else as JSON in its header."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from hashlib import sha256

import numpy as np
import safetensors.numpy
import torch
from torch import nn

from portfolio.analysis.assessment import BaselineModel
from portfolio.analysis.preprocessing.point_statistics import PointStatistics
from portfolio.analysis.sensors.audit import SensorAudit
from portfolio.analysis.sensors.fan_off import FanOffBalance
from portfolio.analysis.sensors.regression import ResidualNoise, Ridge
from portfolio.analysis.sensors.relations import Relation
from portfolio.analysis.sensors.soft_sensors import FittedRelation, SoftSensors
from portfolio.core.equipment import Equipment
from portfolio.core.findings import ModelCard, Record
from portfolio.core.timeseries import DayWindow
from portfolio_models.sensors.forecast_network import ForecastNet
from portfolio_models.sensors.soft_sensor_network import SoftSensorNet

FORMAT = 1
# The keys of the file format, by field name.
STATISTICS_KEYS = {
    "mean": "mean",
    "std": "spread",
    "minimum": "low",
    "fault_scale": "unit",
    "max_constant_seconds": "longest_flat",
    "noise_std": "roughness",
}
RIDGE_KEYS = {"weights": "weights", "covariance": "covariance"}
NOISE_KEYS = {"daily_std": "day", "autocorrelated_std": "wander", "white_std": "white"}


class _Header(Record):
    card: ModelCard
    setup: str
    fingerprint: str
    sensors: tuple[str, ...]
    profiles: dict[str, dict[str, float]]
    relations: tuple[Relation, ...]
    gains: tuple[float, ...]
    thresholds: dict[str, tuple[float, float]]
    fan_off_balances: tuple[FanOffBalance, ...] = ()
    audits: tuple[SensorAudit, ...] = ()


@dataclass(frozen=True)
class EquipmentModel:
    model: BaselineModel
    soft_sensor_net: SoftSensorNet
    forecast_net: ForecastNet
    card: ModelCard = ModelCard(baseline_days=(), sensors=())  # noqa: RUF009 (it is immutable)
    setup: str = ""  # a hash of the configured points and baseline
    fingerprint: str = ""  # a hash of the training data
    audits: tuple[SensorAudit, ...] = ()  # of the reference baseline

    @staticmethod
    def compute_setup_hash(machine: Equipment) -> str:
        points = sorted(
            (name, point.role, point.quantity, point.units or "") for name, point in machine.points.items()
        )
        spans = machine.baseline and [[end.timestamp() for end in span] for span in machine.baseline]
        return sha256(json.dumps([machine.kind, points, spans]).encode()).hexdigest()

    @staticmethod
    def compute_data_hash(days: Sequence[DayWindow]) -> str:
        return sha256(b"".join(day.without_lookback.values.tobytes() for day in days)).hexdigest()

    def with_metadata(self, machine: Equipment, card: ModelCard, fingerprint: str) -> EquipmentModel:
        return replace(self, card=card, setup=self.compute_setup_hash(machine), fingerprint=fingerprint)

    def to_bytes(self) -> bytes:
        soft_sensors = self.model.soft_sensors
        header = _Header(
            card=self.card,
            audits=self.audits,
            setup=self.setup,
            fingerprint=self.fingerprint,
            sensors=soft_sensors.sensors,
            profiles={
                name: {key: getattr(statistics, field) for field, key in STATISTICS_KEYS.items()}
                for name, statistics in soft_sensors.profiles.items()
            },
            relations=tuple(fit.relation for fit in soft_sensors.fits),
            gains=tuple(fit.network_gain for fit in soft_sensors.fits),
            thresholds=dict(self.model.thresholds),
            fan_off_balances=soft_sensors.fan_off_balances,
        )
        arrays = {
            f"{index}.{(RIDGE_KEYS | NOISE_KEYS)[field]}": np.ascontiguousarray(array)
            for index, fit in enumerate(soft_sensors.fits)
            for field, array in (vars(fit.ridge) | vars(fit.noise)).items()
        }
        for prefix, network in (("soft_sensor", self.soft_sensor_net), ("forecast", self.forecast_net)):
            arrays |= {f"{prefix}.{name}": weights.numpy() for name, weights in network.state_dict().items()}
        arrays["format"] = np.array([FORMAT])
        arrays["header"] = np.frombuffer(header.model_dump_json().encode(), np.uint8)
        return safetensors.numpy.save(arrays)

    @classmethod
    def from_bytes(cls, data: bytes) -> EquipmentModel:
        arrays = safetensors.numpy.load(data)
        if (version := int(arrays["format"][0])) != FORMAT:
            raise ValueError(f"the model file has format {version}, and this release reads format {FORMAT}")
        header = _Header.model_validate_json(arrays["header"].tobytes())
        fits = tuple(
            FittedRelation(
                relation,
                Ridge(**{field: arrays[f"{i}.{key}"] for field, key in RIDGE_KEYS.items()}),
                ResidualNoise(**{field: arrays[f"{i}.{key}"] for field, key in NOISE_KEYS.items()}),
                gain,
            )
            for i, (relation, gain) in enumerate(zip(header.relations, header.gains, strict=True))
        )
        channels = arrays["soft_sensor.convolve.weight"].shape[1]
        corrector, forecaster = SoftSensorNet(channels, len(fits)), ForecastNet()
        _load_weights(corrector, "soft_sensor", arrays)
        _load_weights(forecaster, "forecast", arrays)
        statistics = {
            name: PointStatistics(**{field: stored[key] for field, key in STATISTICS_KEYS.items()})
            for name, stored in header.profiles.items()
        }
        soft_sensors = SoftSensors(
            header.sensors, statistics, fits, corrector.correct, header.fan_off_balances
        )
        model = BaselineModel(soft_sensors, header.thresholds, forecaster.forecast)
        return cls(model, corrector, forecaster, header.card, header.setup, header.fingerprint, header.audits)


def _load_weights(network: nn.Module, prefix: str, arrays: dict[str, np.ndarray]) -> None:
    network.load_state_dict(
        {name: torch.from_numpy(arrays[f"{prefix}.{name}"]) for name in network.state_dict()}
    )
    network.eval()
