"""The device and the random seed of training."""

from collections.abc import Iterator
from contextlib import contextmanager
from threading import Lock

import numpy as np
import torch

from portfolio.config.settings import load_settings
from portfolio.core.errors import InputError

_GENERATOR_LOCK = Lock()  # torch initializes weights from one generator, which all threads share


def get_training_device() -> torch.device:
    """Return the CPU unless PORTFOLIO_TRAINING_DEVICE asks for a GPU."""
    name = load_settings().training_device
    if name == "cuda" and not torch.cuda.is_available():
        raise InputError(
            "PORTFOLIO_TRAINING_DEVICE is cuda, but torch finds no GPU: unset it, or set it to cpu"
        )
    return torch.device(name)


@contextmanager
def use_fixed_seed() -> Iterator[np.random.Generator]:
    """Seed torch within the block, so that the same data give the same model on any worker."""
    with _GENERATOR_LOCK, torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        yield np.random.default_rng(0)
