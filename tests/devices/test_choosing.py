"""Which GPU a process takes."""

import pytest
import torch

from tellwhy import InputError
from tellwhy.core.devices import choose_device


@pytest.fixture
def probed(monkeypatch):
    """Two GPUs that hold nothing. It lists those that were tried."""
    tried = []
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch, "zeros", lambda size, device: tried.append(device) or torch.ones(size))
    return tried


def test_a_launched_process_touches_only_its_own(probed, monkeypatch):
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "2")
    monkeypatch.setenv("LOCAL_RANK", "1")
    assert [choose_device("cuda")] == probed == [torch.device("cuda", 1)]


def test_more_processes_than_gpus_are_refused_by_each_of_them(probed, monkeypatch):
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "3")
    monkeypatch.setenv("LOCAL_RANK", "0")
    with pytest.raises(InputError, match=r"3 processes .* 2 GPU.* at most 2, or give --device cpu"):
        choose_device("cuda")
    assert choose_device("cpu").type == "cpu"
