import os
from itertools import permutations

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tellwhy import InputError
from tellwhy.core.budget import Amount
from tellwhy.core.files import atomic, check_output, spreadsheet_safe, write_text
from tellwhy.core.inputs import cut
from tellwhy.core.shapley import AllSubsets, Permutations
from tellwhy.data import splits
from tellwhy.fitted.base.units import ceilings, top
from tellwhy.fitted.fingerprints import TrainingFingerprints, stored_record
from tellwhy.fitted.networks.image.units import TensorPatches

seeded = settings(derandomize=True, deadline=None, max_examples=40)


@pytest.mark.parametrize(
    ("given_as", "units", "ceiling"),
    [("10%", 256, 25), (0.1, 30, 3), ("29%", 100, 29), ("1%", 14, 1), (4, 14, 4), (1, 9, 1)],
)
def test_a_ceiling_rounds_down_to_at_least_one(given_as, units, ceiling):
    amount = Amount.parse(given_as)
    assert amount.ceiling(units) == ceilings(amount, torch.ones(1, units)).item() == ceiling


@seeded
@given(st.text("0123456789.%-e nafi", max_size=6))
def test_an_amount_is_refused_or_survives_its_own_spelling(text):
    try:
        amount = Amount.parse(text)
    except InputError as error:
        assert "--keep" in str(error)
    else:
        assert Amount.parse(str(amount)).of(1000) == pytest.approx(amount.of(1000), rel=1e-5)


def test_top_breaks_ties_by_position_and_never_keeps_padding():
    scores, allowed = torch.tensor([[1.0, 3, 3, 9], [0, 0, 0, 0]]), torch.tensor([[1.0, 1, 1, 0], [1, 0, 0, 0]])
    assert top(scores, torch.tensor([1, 3]), allowed).tolist() == [[0, 1, 0, 0], [1, 0, 0, 0]]


def test_random_masks_cover_every_size():
    torch.manual_seed(0)
    sizes = TensorPatches(16, 16).random_masks(torch.ones(4000, 256)).sum(1)
    assert np.histogram(sizes, [0, 4, 16, 64, 200, 256, 257])[0].min() > 100


@seeded
@given(st.lists(st.integers(0, 50_000), max_size=30), st.integers(1, 10))
def test_batches_hold_every_row_once_and_stay_small(lengths, size):
    lengths = np.array(lengths, int)
    runs = cut(np.arange(len(lengths)), size, lengths)
    assert [row for run in runs for row in run] == list(range(len(lengths)))
    assert all(len(run) == 1 or len(run) * lengths[run].max() <= 1 << 15 for run in runs)


@seeded
@given(st.integers(0, 1000), st.integers(1, 6))
def test_a_drawn_split_keeps_groups_whole_and_rare_classes_everywhere(seed, group_size):
    rng = np.random.default_rng(seed)
    groups, strata = np.arange(1500) // group_size, (rng.random(1500) < 0.03).astype(int)
    parts = splits.complete(np.zeros(1500, np.int8), splits.TEST, 0.2, strata, groups, None, seed)
    parts = splits.complete(parts, splits.VAL, None, strata, groups, None, seed)
    assert all(len(set(parts[groups == group])) == 1 for group in np.unique(groups))
    assert all(strata[parts == part].any() for part in range(3))
    assert (parts == splits.TEST).mean() == pytest.approx(0.2, abs=0.02)


def test_a_split_by_time_never_trains_on_the_future():
    times = np.random.default_rng(0).integers(0, 50, 500).astype(float)
    parts = np.zeros(500, np.int8)
    for part, share in (splits.TEST, 0.2), (splits.VAL, None):
        parts = splits.complete(parts, part, share, np.zeros(500, int), np.arange(500), times, 0)
    assert times[parts == 0].max() < times[parts == 1].min() <= times[parts == 1].max() < times[parts == 2].min()


def test_copies_and_names_join_groups_but_blanks_do_not():
    groups = splits.number_groups(np.array(["a", None, None, "a", "b"], object), np.array([1, 2, 3, 4, 4]))
    assert groups.tolist() == [0, 1, 2, 0, 0]


def test_memory_knows_its_rows_and_groups_only():
    memory = stored_record(
        TrainingFingerprints.of(np.array([5, 5, 7], np.uint64), np.array(["a", None, "b"], object)).tensors()
    )
    rows = np.array([5, 6, 5, 5], np.uint64)
    assert memory.knows_rows(rows).tolist() == [True, False, True, True]
    assert memory.knows_rows(rows, np.array([3, 2, 1, 0])).tolist() == [False, False, True, True]
    assert memory.knows_groups(np.array(["b", "c", None], object)).tolist() == [True, False, False]


@pytest.mark.parametrize("kept", [1, 4, 10])
def test_shapley_weights_match_the_mean_over_orders(kept):
    def value(subsets):
        return (subsets @ torch.linspace(-1, 2, kept)) ** 2

    design = AllSubsets(kept) if kept <= 4 else Permutations.draw(kept, 3, np.random.default_rng(0))
    if kept <= 4:
        places = torch.tensor(list(permutations(range(kept))))
        gains = [
            value((places <= places[:, [u]]).float()) - value((places < places[:, [u]]).float()) for u in range(kept)
        ]
        truth = torch.stack(gains).mean(1)
    else:
        truth = torch.linspace(-1, 2, kept) * torch.linspace(-1, 2, kept).sum()  # A square's values, in closed form.
    effects = design.effects(value(torch.tensor(design.masks).float()).numpy())
    np.testing.assert_allclose(effects, truth, atol=1e-4)


def test_a_failed_write_leaves_the_earlier_file_and_no_litter(tmp_path):
    write_text(tmp_path / "out.txt", "earlier")
    with pytest.raises(InputError, match="No space left"), atomic(tmp_path / "out.txt") as temporary:
        temporary.write_text("half")
        raise OSError(28, os.strerror(28))
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


def test_an_output_may_not_be_an_input_under_another_name(tmp_path):
    (tmp_path / "data.csv").touch()
    (tmp_path / "link.csv").symlink_to(tmp_path / "data.csv")
    with pytest.raises(InputError, match="also an input"):
        check_output(tmp_path / "link.csv", [tmp_path / "data.csv"])
    with pytest.raises(InputError, match="Cannot write"):
        check_output(tmp_path / "data.csv" / "below.csv")


def test_text_cannot_become_a_formula_and_numbers_stay_numbers():
    assert [spreadsheet_safe(cell) for cell in ("=1+1", " @x", "\t1", "a=b", -3)] == [
        "'=1+1",
        "' @x",
        "'\t1",
        "a=b",
        -3,
    ]
