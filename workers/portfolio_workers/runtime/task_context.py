"""The context that every Dask task receives, and the worker's cache of deserialized models."""

from dataclasses import dataclass, field
from datetime import datetime
from functools import lru_cache

from portfolio.storage.database.engine import Database, get_cached_database
from portfolio.storage.jobs.leases import Lease
from portfolio.storage.model_files import ModelFiles
from portfolio.storage.telemetry.cube_store import CubeStore
lazy from portfolio.analysis.classifier import Classifier
lazy from portfolio_models.classifier.network import load_classifier
lazy from portfolio_models.sensors.serialization import EquipmentModel

CLASSIFIER_OWNER = "classifier"
MODEL_CACHE_SIZE = 256


@dataclass(frozen=True)
class TaskContext:
    database_url: str = field(repr=False)  # may hold a password, and Dask logs a failed task's arguments
    store_url: str = field(repr=False)
    lease: Lease
    now: datetime
    classifier_id: str | None = None  # None: the shipped classifier

    @property
    def database(self) -> Database:
        return get_cached_database(self.database_url)

    @property
    def cubes(self) -> CubeStore:
        return CubeStore(self.store_url)

    def load_model(self, machine_id: str, model_id: str) -> EquipmentModel:
        """Return a model. The file is read on every call, so damage is detected even if it is cached."""
        return _deserialize_model(ModelFiles(self.store_url, machine_id).read(model_id))

    def load_classifier(self) -> Classifier | None:
        """Return the fine-tuned classifier, or None if the shipped one is in use."""
        if self.classifier_id is None:
            return None
        return load_classifier(ModelFiles(self.store_url, CLASSIFIER_OWNER).read(self.classifier_id))


@lru_cache(MODEL_CACHE_SIZE)
def _deserialize_model(data: bytes) -> EquipmentModel:
    return EquipmentModel.from_bytes(data)
