"""The cache of decoded images."""

import os
import time

import numpy as np
import pytest
import torch
from pictures import everything, noise, on_grid, save

from tellwhy.core.errors import InputError
from tellwhy.data.images.sources import from_array
from tellwhy.modalities.image import cache, encoder


@pytest.fixture
def entries(tmp_path, monkeypatch):
    """Sends even small sets to the disk cache, and lists what is there."""
    monkeypatch.setenv("TELLWHY_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(cache, "IN_MEMORY_BYTES", 1000)
    return lambda: sorted((tmp_path / "cache").glob("images/*"))


def test_large_sets_are_decoded_once_into_a_private_file(tmp_path, entries, monkeypatch):
    pictures = noise(40, 20, 20, 3)
    source, coder = save(tmp_path, pictures), on_grid((3, 3), 2, 3)
    expected = coder.encode(from_array(pictures))
    coder.encode(source.take(np.arange(2)))
    assert entries() == []
    coder.encode(source)
    [entry] = entries()
    assert entry.stat().st_mode & 0o077 == 0
    with monkeypatch.context() as patch:
        patch.setattr(encoder, "decode", lambda path: pytest.fail("decoded again"))
        again = coder.encode(source)
    entry.unlink()
    assert torch.equal(everything(again), everything(expected))
    assert (again.fingerprints() == expected.fingerprints()).all() and (again.sizes == 20).all()


def test_a_stale_or_short_entry_is_never_used(tmp_path, entries):
    pictures = noise(40, 12, 12)
    source, coder = save(tmp_path, pictures), on_grid((3, 3), 2)
    coder.encode(source)
    os.truncate(entries()[0], 100)
    assert torch.equal(everything(coder.encode(source)), everything(coder.encode(from_array(pictures))))
    pictures[0] = 7
    save(tmp_path, pictures[:1])
    for other in coder, on_grid((6, 6)):
        assert torch.equal(everything(other.encode(source)), everything(other.encode(from_array(pictures))))
    assert len(entries()) == 3
    (tmp_path / "039.png").write_text("damaged")
    with pytest.raises(InputError, match=r"039\.png"):
        coder.encode(source)
    assert len(entries()) == 3


def test_a_writer_that_is_overtaken_still_gets_its_rows(tmp_path, entries):
    pixels, facts = noise(30, 5, 5, 1).astype(np.uint16), np.zeros(30, cache.FACTS)
    results = []

    def slow():
        for row in range(30):
            if row == 15:
                results.append(cache.store([tmp_path / "a"], pixels.shape, (1, 1), zip(pixels, facts, strict=True)))
            yield pixels[row], facts[row]

    results.append(cache.store([tmp_path / "a"], pixels.shape, (1, 1), slow()))
    assert [(found == pixels).all() for found, _ in results] == [True, True] and len(entries()) == 1


def test_old_entries_are_pruned(tmp_path, entries, monkeypatch):
    source = save(tmp_path, noise(40, 12, 12))
    folder = tmp_path / "cache" / "images"
    folder.mkdir(parents=True)
    monkeypatch.setattr(cache, "KEEP_BYTES", 25_000)
    days = {"new.pixels": 1, "older.pixels": 2, "unused.pixels": 20, ".a.pixels.1.part": 1, ".b.pixels.2.part": 0}
    for name, age in days.items():
        (folder / name).write_bytes(bytes(15_000))
        os.utime(folder / name, (time.time() - age * 86400,) * 2)
    on_grid((3, 3), 2).encode(source)
    assert {entry.name for entry in entries()} & set(days) == {"new.pixels", ".b.pixels.2.part"}


def test_a_cache_that_cannot_be_written_names_the_remedy(tmp_path, entries):
    (tmp_path / "cache").write_text("a file")
    with pytest.raises(InputError, match="TELLWHY_CACHE"):
        on_grid((3, 3), 2).encode(save(tmp_path, noise(40, 12, 12)))
