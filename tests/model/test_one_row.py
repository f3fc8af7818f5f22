"""One row takes a shorter way than a batch does, and rows that show the same cells share a pass. Neither may show."""

import datetime
import json

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from samples import customers
from torch.nn import functional

import tellwhy
from tellwhy.core import Amount
from tellwhy.data.tables import from_frame
from tellwhy.data.tables.frames import only_row
from tellwhy.fitted.base import Task
from tellwhy.fitted.methods.stepwise.model import Stepwise
from tellwhy.fitted.networks.image.networks import ConvSelector, ImageNetwork
from tellwhy.fitted.networks.image.units import TensorPatches
from tellwhy.fitted.networks.table.networks import LinearFirst, TableNetwork
from tellwhy.fitted.networks.table.units import TensorColumns
from tellwhy.modalities.table.encoder import TableEncoder
from tellwhy.options import FileOptions


def untrained(levels, outputs, tuning, kind=TableNetwork, rows=300):
    """Every weight is random, and the cells have few values, repeats and blanks."""
    torch.manual_seed(len(levels) + outputs)
    x = torch.stack([torch.randint(count or 3, (rows,)) - 1.0 * (not count) for count in levels], 1)
    x[:, -1] += 0 if levels[-1] else torch.randn(rows)
    x[torch.rand_like(x) < 0.1] = torch.nan
    networks = kind(levels, outputs), TableNetwork(levels, 1, per_unit=True)
    with torch.no_grad():
        for network in networks:
            network.embedding.place_ramps(x)
            for weights in [*network.parameters(), getattr(network, "line", torch.zeros(0))]:
                weights.add_(0.15 * torch.randn_like(weights))
    model = Stepwise(TensorColumns(len(levels)), Task(outputs), *networks).eval()
    model.tuning = {name: value for name, value in tuning.items() if name in ("ends", "fixed")}
    steps = list(model.walk(x))
    if "floor" in tuning:
        scores = model.policy(x, steps[2].mask)[..., 0].masked_fill(steps[2].mask > 0, -torch.inf)
        model.tuning["floor"] = scores.amax(1).median().item() + 1e-3
    if "settled" in tuning:
        quarters = torch.tensor([0.25, 0.5, 0.75])
        model.tuning["settled"] = tuning["settled"]
        model.tuning["edges"] = [model.certainty(step.output).quantile(quarters).tolist() for step in steps[1:3]]
    return model, x


def plainly(model, x, keep):
    """With gradients on, no row shares a pass."""
    return [model(row, keep) for row in x.split(1)]


STOPS = {"settled": [[True, False, False, True], [False, True, False, True]]}


@pytest.mark.parametrize(
    ("levels", "outputs", "kind", "tuning", "keep"),
    [
        ([3, 0, 2, 0, 0], 2, TableNetwork, {"ends": [1, 2, 4], **STOPS}, None),
        ([0, 0, 0, 0], 1, LinearFirst, {"ends": [1, 2, 3, 4], "floor": "the median"}, None),
        ([3, 2, 4, 2], 3, TableNetwork, {"ends": [1, 3, 4], "fixed": {"4": [2, 0, 3, 1]}, **STOPS}, None),
        ([2, 0, 3, 0], 3, LinearFirst, {"ends": [1, 3, 4], "fixed": {"2": [3, 1]}, **STOPS}, Amount(2, False)),
    ],
)
def test_alone_and_among_its_twins_a_row_gets_what_the_plain_networks_give(levels, outputs, kind, tuning, keep):
    model, x = untrained(levels, outputs, tuning, kind)
    expected = plainly(model, x[:40], keep)
    with torch.no_grad():
        together, alone = model(x, keep), [model(row, keep) for row in x[:40].split(1)]
    assert keep or len({int(one.mask.sum()) for one in expected}) > 1, "some rows stop early"
    for at, (plain, short) in enumerate(zip(expected, alone, strict=True)):
        torch.testing.assert_close(short, plain, atol=2e-5, rtol=1e-4)
        details = {name: values[[at]] for name, values in together.details.items()}
        among = *(part[[at]] for part in together[:3]), details, together.base[[at]]
        torch.testing.assert_close(among, tuple(plain), atol=2e-5, rtol=1e-4)


def test_rows_that_show_the_same_cells_are_read_once():
    model, x = untrained([3, 2, 4], 2, {"ends": [1, 2], "fixed": {"2": [1, 0]}})
    read = []
    model.predictor.body.register_forward_hook(lambda _, inputs, __: read.append(len(inputs[0])))
    with torch.no_grad():
        model(x)
    cells = x.nan_to_num(-1)
    assert read == [1, len(cells[:, 1].unique()), len(cells[:, :2].unique(dim=0))]
    read.clear()
    model(x.requires_grad_())
    assert read == [1, len(x), len(x)], "but not where gradients are wanted"


@pytest.mark.parametrize("error", [-3e-6, 0, 3e-6])
def test_rounding_does_not_move_a_row_off_the_edge_of_a_bin(error):
    """Edges are quantiles, so that all the rows of a common category lie on one."""
    model, x = untrained([3, 2], 2, {"ends": [1, 2], "fixed": {"2": [1, 0]}})
    with torch.no_grad():
        edge = float(model.certainty(list(model.walk(x))[1].output)[0])
        model.tuning |= {"edges": [[edge + error]], "settled": [[True, False]]}
        assert model(x).mask[0].sum() == model(x[:1]).mask.sum() == 1


@pytest.fixture(scope="module")
def encoders():
    days = pd.date_range("2020-01-01", periods=60, freq="7D")
    frame = pd.DataFrame(
        {
            "number": np.linspace(-50, 5000, 60),
            "share": [f"{n}%" for n in range(60)],
            "day": days,
            "colour": ["red", "Green", "007", "True"] * 14 + ["rare", "NA", None, "1.5"],
            "name": [f"person {n}" for n in range(60)],
        }
    )
    return [
        TableEncoder.fit(from_frame(frame), [name], np.arange(60), types=types, dialect=FileOptions(missing=missing))
        for name in frame
        for types in [{name: "category"} if name == "name" else None]
        for missing in ([], ["-9", "none given"])
    ]


TEXTS = ["", " ", "?", "NA", "Na", "nan", "none given", "-9", "-9.0", "12", "1.5", "1,5", "1.234", "1,234", "12%", "$3"]
TEXTS += ["1e3", "inf", "red", " RED ", "green", "7", "007", "true", "rare", "person 3", "someone", "2020-03-01"]
TEXTS += ["2020-03-01T10:00:00Z", "01/02/2020", "13/02/2020", "1.2.2020", "3 March 2020"]
MOMENTS = st.datetimes(datetime.datetime(2019, 1, 1), datetime.datetime(2022, 1, 1))
CELLS = st.one_of(
    st.sampled_from([*TEXTS, None, True, False, -9, 7, 1.5, np.nan, np.inf, 10**400, np.float32(0.1), np.int8(7)]),
    st.floats(-1e4, 2e4),
    st.integers(-10_000, 20_000),
    MOMENTS,
    MOMENTS.map(datetime.datetime.date),
    MOMENTS.map(lambda moment: pd.Timestamp(moment, tz="Etc/GMT-3")),
)


@settings(max_examples=150, derandomize=True, deadline=None)
@given(cell=CELLS)
def test_a_cell_is_read_as_its_column_would_be_or_left_to_that(encoders, cell):
    for encoder in encoders:
        cells = {encoder.names[0]: cell}
        if (quick := encoder.encode_row(cells)) is not None:
            slow = encoder.encode(from_frame(cells))
            np.testing.assert_array_equal(quick.matrix, slow.matrix)
            assert json.dumps(quick.original(0)) == json.dumps(slow.original(0))
            assert quick.fingerprints() == slow.fingerprints()
            assert not slow.columns[0].novelty


@pytest.fixture(scope="module")
def fitted():
    frame = customers(150).assign(case=[f"c{n}" for n in range(150)])
    return tellwhy.fit(frame, target="churn", id="case", keep=2, epochs=1), frame


def test_a_dict_or_a_frame_of_one_row_gives_the_same_record_and_label(fitted, monkeypatch):
    model, frame = fitted
    batch, chances = model.explain(frame[:3], full=True), model.predict_proba(frame[:3])
    monkeypatch.setattr(type(model.modality), "sources", None)
    for data in frame[:1].to_dict("records")[0], frame[:1].to_dict("records"), frame[:1]:
        one = model.explain(data, full=True)
        rounded = [json.loads(json.dumps(found[0]), parse_float=lambda x: round(float(x), 3)) for found in (one, batch)]
        assert rounded[0] == rounded[1]
        assert {name: column[0] for name, column in one.targets["churn"].about.items()} == {
            name: column[0] for name, column in batch.targets["churn"].about.items()
        }
        np.testing.assert_allclose(model.predict_proba(data), chances[:1], atol=1e-5)


def test_one_odd_row_gets_the_same_messages_as_many(fitted, said):
    model, frame = fitted
    (row,) = frame[:1].to_dict("records")
    assert model.explain(row | {"case": "n/a"})[0]["id"] is None
    assert [len(model.explain(row | {"tags": tags})) for tags in ([], ["a", "b"], {"a": 1, "b": 2})] == [1, 1, 1]
    assert len(model.explain(row | {"age": [30, 40]})) == 2
    model.explain(row | {"age": 10_000})
    assert "far outside the training range" in said[-1]
    with pytest.raises(tellwhy.InputError, match="'old' in column 'age' is not a number"):
        model.explain(row | {"age": "old"})
    with pytest.raises(tellwhy.InputError, match="lacks 'age'"):
        model.explain({name: cell for name, cell in row.items() if name != "age"})
    with pytest.raises(tellwhy.InputError, match="no column 'ticket'"):
        model.explain(row, id="ticket")


def test_only_plain_rows_take_the_short_way():
    assert only_row(pd.DataFrame({"id": [2**60 + 1], "x": [0.5]})) == {"id": 2**60 + 1, "x": 0.5}
    for data in {"x": [1]}, {" x": 1}, {0: 1}, {"x": pd.NA}, [{"x": 1}] * 2, pd.DataFrame({"x": [0.1]}, dtype="f4"):
        assert only_row(data) is None


@pytest.mark.parametrize("glance", [None, 2])
def test_a_picture_network_gets_the_kept_pixels_and_the_mask(glance):
    units, x = TensorPatches(2, 4, glance=glance), torch.rand(3, 2, 4, 12)
    network, mask = ImageNetwork(torch.nn.Identity(), units, 2), torch.rand(3, 8)
    network.centre += 0.5
    shown = mask.view(3, 1, 2, 4).repeat_interleave(2, 2).repeat_interleave(3, 3)
    rest = units.enlarged_glance(x) - 0.5 if glance else 0
    torch.testing.assert_close(network(x, mask), torch.cat([(x - 0.5) * shown + rest * (1 - shown), shown], 1))


def test_a_selectors_quicker_last_layer_and_the_shifts_in_training_are_torchs_own():
    torch.manual_seed(0)
    last, maps = ConvSelector((1, 8, 8), TensorPatches(4, 4), 1, 8).eval().merge[1], torch.randn(3, 16, 4, 6)
    torch.testing.assert_close(last(maps), functional.conv2d(maps, last.weight, last.bias, padding=1))
    torch.manual_seed(0)
    zoom, across, down = (torch.rand(3, 3) * 2 - 1) * 0.1
    moves = torch.tensor(
        [[[1 + 1.5 * z, 0, 2 * a], [0, 1 + 1.5 * z, 2 * d]] for z, a, d in zip(zoom, across, down, strict=True)]
    )
    grid = functional.affine_grid(moves, list(maps.shape), align_corners=False)
    torch.manual_seed(0)
    expected = functional.grid_sample(maps, grid, padding_mode="border", align_corners=False)
    torch.testing.assert_close(TensorPatches(2, 2, shift=0.1).jitter(maps), expected)
