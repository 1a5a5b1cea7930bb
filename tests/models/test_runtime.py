import pytest
import torch

from portfolio.core.errors import InputError
from portfolio_models.runtime import get_training_device


@pytest.mark.parametrize(("setting", "expected"), [("", "cpu"), ("cpu", "cpu"), ("cuda", "cuda")])
def test_available_gpu_is_used_only_on_request(monkeypatch, setting, expected):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setenv("PORTFOLIO_TRAINING_DEVICE", setting)
    assert get_training_device() == torch.device(expected)


def test_requesting_a_missing_gpu_names_the_setting(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setenv("PORTFOLIO_TRAINING_DEVICE", "cuda")
    with pytest.raises(InputError, match="PORTFOLIO_TRAINING_DEVICE is cuda"):
        get_training_device()
