import io
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from pictures import read_image
from PIL import Image

from tellwhy.core.errors import InputError
from tellwhy.data.images import dicom
from tellwhy.data.images.files import patient_ids
from tellwhy.data.images.sources import from_folder
from tellwhy.data.request import Request
from tellwhy.fitted.pipeline import prepare
from tellwhy.modalities.image.encoder import ImageEncoder
from tellwhy.options import Settings

pydicom = pytest.importorskip("pydicom")
uid = pydicom.uid

STORED = np.random.default_rng(0).integers(0, 4096, (12, 10), np.uint16)
STEP = 0.51 / 65535


def item(**attributes):
    data = pydicom.Dataset()
    for name, value in attributes.items():
        setattr(data, name, value)
    return data


def table(first, entries, bits, packed=None):
    lut = pydicom.Dataset()
    lut.add_new("LUTDescriptor", "SS" if first < 0 else "US", [len(entries) % 2**16, first, bits])
    lut.add_new("LUTData", "OW" if packed else "US", entries.astype(packed).tobytes() if packed else entries.tolist())
    return [lut]


def write(
    path, stored=STORED, kind="MONOCHROME2", bits=12, syntax=uid.ExplicitVRLittleEndian, bare=False, **attributes
):
    data = item(SOPClassUID=uid.SecondaryCaptureImageStorage, SOPInstanceUID="1.2.3", PatientName="SECRET^NAME")
    data.set_pixel_data(stored, kind, bits, generate_instance_uid=False)
    data.update(item(**attributes))
    if syntax.is_compressed:
        data.compress(syntax, encoding_plugin="pydicom")
    else:
        data.file_meta.TransferSyntaxUID = syntax
    if syntax == uid.ExplicitVRBigEndian:
        data.PixelData = stored.byteswap().tobytes()
    if bare:
        del data.file_meta
        data.save_as(path, implicit_vr=syntax.is_implicit_VR, little_endian=syntax.is_little_endian)
    else:
        data.save_as(path, enforce_file_format=True)
    return path


@pytest.fixture
def shown(tmp_path):
    return lambda *given, **named: read_image(write(tmp_path / "scan", *given, **named)).squeeze()


@pytest.mark.parametrize(
    ("syntax", "bare"),
    [
        (uid.ExplicitVRLittleEndian, False),
        (uid.ImplicitVRLittleEndian, False),
        (uid.ExplicitVRBigEndian, False),
        (uid.DeflatedExplicitVRLittleEndian, False),
        (uid.RLELossless, False),
        (uid.ExplicitVRLittleEndian, True),
        (uid.ImplicitVRLittleEndian, True),
        (uid.ExplicitVRBigEndian, True),
    ],
)
def test_with_no_window_the_stored_depth_gives_the_scale(shown, syntax, bare):
    np.testing.assert_allclose(shown(STORED // 2, syntax=syntax, bare=bare), STORED // 2 / 4095, atol=STEP)


def test_signed_pixels_and_unused_bits(shown):
    np.testing.assert_array_equal(shown(STORED.astype(np.int16) - 2048), shown())
    np.testing.assert_array_equal(shown(PixelData=(STORED | 0x8000).tobytes()), shown())


@pytest.mark.parametrize("function", ["LINEAR", "LINEAR_EXACT", "SIGMOID"])
def test_rescaling_and_windows_follow_the_standard(shown, function):
    x, c, w = STORED * 0.5 - 1024, 40, 400
    expected = {
        "LINEAR": np.interp(x, [c - 0.5 - (w - 1) / 2, c - 0.5 + (w - 1) / 2], [0, 1]),
        "LINEAR_EXACT": np.interp(x, [c - w / 2, c + w / 2], [0, 1]),
        "SIGMOID": 1 / (1 + np.exp(-4 * (x - c) / w)),
    }[function]
    steps = {"RescaleSlope": 0.5, "RescaleIntercept": -1024}
    window = {"WindowCenter": [c, 900], "WindowWidth": [w, 10], "VOILUTFunction": function}
    np.testing.assert_allclose(shown(**steps, **window), expected, atol=STEP)
    groups = item(PixelValueTransformationSequence=[item(**steps)], FrameVOILUTSequence=[item(**window)])
    np.testing.assert_allclose(shown(SharedFunctionalGroupsSequence=[groups]), expected, atol=STEP)


def test_odd_windows(shown):
    np.testing.assert_array_equal(shown(WindowCenter=2000, WindowWidth=1), STORED >= 2000)
    np.testing.assert_array_equal(shown(WindowCenter=0, WindowWidth=0), shown())
    np.testing.assert_array_equal(shown(WindowCenter="", WindowWidth=""), shown())
    np.testing.assert_array_equal(shown(RescaleSlope=-1, RescaleIntercept=0), shown(4095 - STORED))


@pytest.mark.parametrize(("bits", "packed"), [(10, None), (16, "<u2"), (8, "<u2"), (8, "u1")])
@pytest.mark.parametrize("syntax", [uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian])
def test_look_up_tables(shown, bits, packed, syntax):
    entries = np.rint(np.linspace(0, 0.9, 2000) ** 2 * (2**bits - 1)).astype(int)
    expected = entries[np.clip(STORED.astype(int) - 1000, 0, 1999)] / (2**bits - 1)
    for name in "ModalityLUTSequence", "VOILUTSequence":
        np.testing.assert_allclose(
            shown(syntax=syntax, **{name: table(1000, entries, bits, packed)}), expected, atol=STEP
        )
    below_zero = {"RescaleSlope": 1, "RescaleIntercept": -1024, "VOILUTSequence": table(-24, entries, bits, packed)}
    np.testing.assert_allclose(shown(syntax=syntax, **below_zero), expected, atol=STEP)


def test_a_window_follows_a_modality_table(shown):
    doubled = table(0, np.arange(2**16) % 4096 * 2, 16, "<u2")
    picture = shown(ModalityLUTSequence=doubled, WindowCenter=4000, WindowWidth=2000, VOILUTFunction="LINEAR_EXACT")
    np.testing.assert_allclose(picture, np.interp(STORED, [1500, 2500], [0, 1]), atol=STEP)


@pytest.mark.parametrize(
    ("kind", "shape"), [("MONOCHROME1", None), ("MONOCHROME1", "INVERSE"), ("MONOCHROME2", "INVERSE")]
)
def test_either_polarity_gives_the_same_bits(shown, kind, shape):
    stated = {"PresentationLUTShape": shape} if shape else {}
    np.testing.assert_array_equal(shown(4095 - STORED, kind, **stated), shown(PresentationLUTShape="IDENTITY"))
    np.testing.assert_array_equal(
        shown(4095 - STORED, kind, WindowCenter=4096 - 1500, WindowWidth=2001, **stated),
        shown(WindowCenter=1500, WindowWidth=2001),
    )


def test_colour(shown):
    rgb = np.random.default_rng(1).integers(0, 256, (4, 6, 3), np.uint8)
    np.testing.assert_allclose(shown(rgb, "RGB", 8), rgb / 255, atol=STEP)
    planes = np.moveaxis(rgb, 2, 0).tobytes()
    np.testing.assert_allclose(shown(rgb, "RGB", 8, PlanarConfiguration=1, PixelData=planes), rgb / 255, atol=STEP)
    np.testing.assert_allclose(
        shown(np.asarray(Image.fromarray(rgb).convert("YCbCr")), "YBR_FULL", 8), rgb / 255, atol=0.015
    )


@pytest.mark.parametrize(("bits", "dtype", "factor"), [(16, "<u2", 257), (8, "u1", 1), (8, "<u2", 1), (8, "<u2", 257)])
def test_palette(shown, bits, dtype, factor):
    palette = np.random.default_rng(2).integers(0, 256, (256, 3))
    tables = {}
    for colour, entries in zip(("Red", "Green", "Blue"), palette.T, strict=True):
        tables[f"{colour}PaletteColorLookupTableDescriptor"] = [256, 0, bits]
        tables[f"{colour}PaletteColorLookupTableData"] = (entries * factor).astype(dtype).tobytes()
    indices = STORED.astype(np.uint8)
    np.testing.assert_allclose(shown(indices, "PALETTE COLOR", 8, **tables), palette[indices] / 255, atol=STEP)


def test_refusals(shown, monkeypatch):
    with pytest.raises(InputError, match="3 frames"):
        shown(np.stack([STORED] * 3))
    with pytest.raises(InputError, match="over the limit"):
        shown(Rows=60000, Columns=60000)
    with pytest.raises(InputError, match="damaged or cut short"):
        shown(PixelData=bytes(20))
    monkeypatch.setattr(dicom, "MAX_BYTES", 10_000)
    with pytest.raises(InputError, match="inflates"):
        shown(np.zeros((200, 200), np.uint16), syntax=uid.DeflatedExplicitVRLittleEndian)


def prepared_from(folder, patients, **options):
    for row, patient in enumerate(patients):
        (folder / "ab"[row % 2]).mkdir(exist_ok=True)
        write(folder / "ab"[row % 2] / f"{row}.dcm", np.roll(STORED, row), PatientID=patient)
    return prepare(Request.parse(Settings, folder, None, None, options))


def test_by_default_no_patient_is_in_two_splits(tmp_path, said):
    prepared = prepared_from(tmp_path, [str(row // 4) for row in range(60)])
    patients = [int(Path(name).stem) // 4 for name in prepared.data.source.column("image")]
    assert set(prepared.parts) == {0, 1, 2} and len(set(zip(patients, prepared.parts, strict=True))) == 15
    assert prepared.factory.settings.group == "PatientID"
    assert any("grouped by the PatientID" in message for message in said)


def test_one_id_for_every_file_is_no_group(tmp_path, said):
    prepared = prepared_from(tmp_path, ["ANONYMOUS"] * 20)
    assert set(prepared.parts) == {0, 1, 2} and prepared.factory.settings.group is None
    assert any("all have the same PatientID" in message for message in said)


def test_only_the_patient_id_leaves_the_header(tmp_path, said, recwarn):
    write(tmp_path / "a", PatientID=" 007 ")
    write(tmp_path / "b", PatientID="008", bare=True, syntax=uid.ImplicitVRLittleEndian)
    odd = write(tmp_path / "c.dcm", SpecificCharacterSet="ISO_IR 100")
    odd.write_bytes(odd.read_bytes().replace(b"ISO_IR 100", b"SECRET 100"))
    Image.new("L", (10, 12)).save(tmp_path / "d.png")
    source = from_folder(tmp_path)
    assert patient_ids(source, "image").tolist() == ["007", "008", None, None]
    inputs = ImageEncoder.fit(source, "image", np.arange(4)).encode(source)
    assert inputs.original(0).info == {}
    broken = write(tmp_path / "e", WindowCenter="123456", WindowWidth=5)
    broken.write_bytes(broken.read_bytes().replace(b"123456", b"SECRET"))
    with pytest.raises(InputError) as refused:
        read_image(broken)
    assert "SECRET" not in str([refused.value, said, [str(warning.message) for warning in recwarn]])


@settings(max_examples=150, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(st.lists(st.tuples(st.integers(128, 620), st.integers(0, 255)), min_size=1, max_size=3))
def test_a_damaged_header_gives_a_picture_or_one_line(tmp_path, changes):
    path = write(tmp_path / "scan", WindowCenter=2000, WindowWidth=900, RescaleSlope=2, RescaleIntercept=-5)
    content = bytearray(path.read_bytes())
    for at, byte in changes:
        content[at] = byte
    path.write_bytes(content)
    try:
        picture = read_image(path)
    except InputError as error:
        assert "\n" not in str(error) and "SECRET" not in str(error)
    else:
        assert picture.shape[2] == 1 and 0 <= picture.min() <= picture.max() <= 1


@pytest.mark.parametrize("name", ["CR1_6154", "CT_small", "MR_small_RLE", "vlut_04", "JPEG-LL"])
def test_real_files_agree_with_pydicoms_own_pipeline(shared, name):
    path = shared / "dicom" / f"{name}.dcm"
    data = pydicom.dcmread(path)
    theirs = pydicom.pixels.apply_voi_lut(pydicom.pixels.apply_modality_lut(data.pixel_array, data), data)
    sign = -1 if data.PhotometricInterpretation == "MONOCHROME1" else 1
    assert np.corrcoef(read_image(path).ravel(), theirs.ravel())[0, 1] == pytest.approx(sign, abs=1e-6)


@pytest.mark.parametrize("name", ["RG1_J2KI", "chest_monochrome2"])
def test_real_chests_have_dark_lungs_in_either_polarity(shared, name):
    picture = read_image(shared / "dicom" / f"{name}.dcm")
    height, width, _ = picture.shape
    band = picture[int(0.3 * height) : int(0.45 * height)]
    lung, spine = (band[:, int(at * width) : int((at + 0.08) * width)].mean() for at in (0.25, 0.47))
    assert lung < spine - 0.1


def test_twelve_bit_jpeg_names_its_decoder(shared):
    if "pylibjpeg" in pydicom.pixels.get_decoder(uid.JPEGExtended12Bit).available_plugins:
        pytest.skip("the decoder is installed")
    with pytest.raises(InputError, match="pylibjpeg-libjpeg"):
        read_image(shared / "dicom" / "JPGExtended.dcm")


def test_a_damaged_lossless_jpeg_is_refused_and_ends_nothing(shared, tmp_path, capfd):
    whole = shared / "dicom" / "JPEG-LL.dcm"
    content = whole.read_bytes()
    start = content.index(b"\xff\xd8\xff")
    frame = content.index(b"\xff\xc3", start)
    # GDCM crashes on the first, and makes up the rest of the image on the second.
    for at, change in (frame + 4, b"\x20"), (start + 5000, b"\xff\xd9"):
        (tmp_path / "scan").write_bytes(content[:at] + change + content[at + len(change) :])
        with pytest.raises(InputError, match="damaged"):
            read_image(tmp_path / "scan")
    assert read_image(whole).shape == (1024, 256, 1)
    assert capfd.readouterr().err == ""


def packed(plain, syntax):
    gdcm, path = pytest.importorskip("gdcm"), plain.with_name("packed")
    reader, change, writer = gdcm.ImageReader(), gdcm.ImageChangeTransferSyntax(), gdcm.ImageWriter()
    reader.SetFileName(str(plain))
    assert reader.Read()
    change.SetTransferSyntax(gdcm.TransferSyntax(getattr(gdcm.TransferSyntax, syntax)))
    change.SetInput(reader.GetImage())
    assert change.Change()
    writer.SetFileName(str(path))
    writer.SetFile(reader.GetFile())
    writer.SetImage(change.GetOutput())
    assert writer.Write() and pydicom.dcmread(path).file_meta.TransferSyntaxUID.is_compressed
    return path


@pytest.mark.parametrize("syntax", ["JPEGLosslessProcess14_1", "JPEGLSLossless", "JPEG2000Lossless"])
@pytest.mark.parametrize("signed", [False, True])
def test_lossless_compression_changes_nothing(tmp_path, syntax, signed):
    stored = np.tile(STORED, (4, 4))
    plain = write(tmp_path / "plain", stored.astype(np.int16) - 2048 if signed else stored)
    np.testing.assert_array_equal(read_image(packed(plain, syntax)), read_image(plain))


def test_sixteen_bit_ybr_is_read_and_partial_ybr_is_refused_by_name(shown):
    red, green, blue = rgb = np.random.default_rng(1).random((3, 12, 10))
    luma = 0.299 * red + 0.587 * green + 0.114 * blue
    ybr = np.stack([luma, (blue - luma) / 1.772 + 0.5, (red - luma) / 1.402 + 0.5], -1)
    deep = np.rint(ybr * 65535).astype(np.uint16)
    np.testing.assert_allclose(shown(deep, "YBR_FULL", 16), np.moveaxis(rgb, 0, -1), atol=1e-4)
    with pytest.raises(InputError, match="YBR_PARTIAL, is retired"):
        shown((deep >> 8).astype(np.uint8), "YBR_FULL", 8, PhotometricInterpretation="YBR_PARTIAL_422")


@pytest.mark.parametrize("kind", [uid.XRayAngiographicImageStorage, uid.XRayRadiofluoroscopicImageStorage])
def test_an_angiograms_modality_table_is_not_for_display(shown, kind):
    to_linear, window = (
        table(0, np.expm1(np.linspace(0, 6, 4096)).astype(int), 16),
        {"WindowCenter": 2048, "WindowWidth": 4096},
    )
    np.testing.assert_array_equal(shown(SOPClassUID=kind, ModalityLUTSequence=to_linear, **window), shown(**window))


@pytest.mark.parametrize(("kind", "signed"), [("MONOCHROME2", False), ("MONOCHROME1", False), ("MONOCHROME1", True)])
def test_padding_is_black(shown, kind, signed):
    stored, value = (STORED // 3 + 100).astype("i2" if signed else "u2"), -2000 if signed else 4095
    stored[0], stored[1] = value, value - 3
    expected = shown(stored, kind)
    for rows, limit in (1, {}), (2, {"PixelPaddingRangeLimit": value - 3}):
        expected[:rows] = 0
        np.testing.assert_array_equal(shown(stored, kind, PixelPaddingValue=value, **limit), expected)


def test_a_stream_that_only_a_later_decoder_reads_and_one_that_none_here_does(tmp_path):
    colours = (np.arange(48 * 40).reshape(48, 40, 1) * [34, 20, 3]).astype(np.uint16)
    path = packed(write(tmp_path / "plain", colours, "RGB", 16), "JPEG2000Lossless")
    with pytest.raises(RuntimeError):
        pydicom.pixels.pixel_array(path, decoding_plugin="pillow")
    np.testing.assert_allclose(read_image(path), colours / 65535, atol=STEP)
    data = pydicom.dcmread(path)
    data.file_meta.TransferSyntaxUID = uid.HTJ2K
    data.save_as(path)
    if not pydicom.pixels.get_decoder(uid.HTJ2K).is_available:
        with pytest.raises(InputError, match="pip install pylibjpeg pylibjpeg-openjpeg"):
            read_image(path)


def test_no_decoder_makes_up_the_rest_of_a_stream_that_is_cut_short(tmp_path):
    grey = np.random.default_rng(0).integers(0, 256, (96, 80), np.uint8)
    for syntax, kind in (uid.JPEGBaseline8Bit, "JPEG"), (uid.JPEG2000Lossless, "JPEG2000"):
        Image.fromarray(grey).save(stream := io.BytesIO(), kind, no_jp2=True)
        data = pydicom.dcmread(write(tmp_path / "scan", grey, bits=8))
        data.file_meta.TransferSyntaxUID = syntax
        data.PixelData = pydicom.encaps.encapsulate([stream.getvalue()[: stream.tell() // 2]])
        data.save_as(tmp_path / "scan")
        with pytest.raises(InputError, match="damaged or cut short"):
            read_image(tmp_path / "scan")
