"""Model files in the store. A file's name is a hash of its contents, so corruption is detected on reading."""

import hashlib

from portfolio.storage.store import Store


class DamagedModelError(Exception):
    """A model file is missing, or does not match its hash."""


def get_model_path(model_id: str) -> str:
    return f"models/{model_id}.safetensors"


class ModelFiles:
    """The model files of one `owner`: a machine id, or "classifier". The owner is part of the hash."""

    def __init__(self, store_url: str, owner: str) -> None:
        self._store, self._owner = Store(store_url), owner

    def write(self, data: bytes) -> str:
        """Store `data` atomically, and return its model id."""
        model_id = self._compute_model_id(data)
        self._store.write_bytes(get_model_path(model_id), data)
        return model_id

    def read(self, model_id: str) -> bytes:
        """Return a file's contents. Raises DamagedModelError if it is missing or corrupt."""
        try:
            data = self._store.read_bytes(get_model_path(model_id))
        except FileNotFoundError:
            raise _build_error(model_id, "missing") from None
        if self._compute_model_id(data) != model_id:
            raise _build_error(model_id, "corrupt")
        return data

    def _compute_model_id(self, data: bytes) -> str:
        return hashlib.sha256(self._owner.encode() + b"\0" + data).hexdigest()[:16]


def _build_error(model_id: str, state: str) -> DamagedModelError:
    return DamagedModelError(
        f"the model file {get_model_path(model_id)} is {state}; restore it, or run `portfolio train`"
    )
