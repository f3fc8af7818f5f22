import io
import struct
import zlib

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from pictures import read_image
from PIL import Image

from tellwhy.core.errors import InputError

RANDOM = np.random.default_rng(0)
GREY = RANDOM.integers(0, 256, (6, 9), np.uint8)
COLOUR = RANDOM.integers(0, 256, (6, 9, 3), np.uint8)
DEEP = RANDOM.integers(0, 65536, (6, 9, 4), np.uint16)


def png(width, height, depth, colour_type, rows):
    def chunk(kind, body):
        return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, depth, colour_type, 0, 0, 0))
    body = zlib.compress(b"".join(b"\0" + row for row in rows))
    return b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", body) + chunk(b"IEND", b"")


def tiff(values, order="<", photometric=1, deflate=False, planar=False):
    """[H, W, C] values in one strip, or one for each plane."""
    height, width, samples = values.shape
    planes = np.moveaxis(values, 2, 0) if planar else [values]
    strips = [plane.astype(values.dtype.newbyteorder(order)).tobytes() for plane in planes]
    strips = [zlib.compress(strip) if deflate else strip for strip in strips]
    lengths = [len(strip) for strip in strips]
    body = b"".join(strips) + bytes(sum(lengths) % 2)
    tags = {
        256: [width],
        257: [height],
        258: [8 * values.itemsize] * samples,
        259: [8 if deflate else 1],
        262: [photometric],
        273: list(8 + np.cumsum([0, *lengths[:-1]])),
        277: [samples],
        278: [height],
        279: lengths,
        284: [2 if planar else 1],
        339: [1 + "uif".index(values.dtype.kind)] * samples,
    }
    entries = b""
    for tag, numbers in tags.items():
        packed = struct.pack(f"{order}{len(numbers)}H", *numbers)
        if len(packed) > 4:
            body, packed = body + packed, struct.pack(order + "I", 8 + len(body))
        entries += struct.pack(order + "HHI", tag, 3, len(numbers)) + packed.ljust(4, b"\0")
    start = (b"II" if order == "<" else b"MM") + struct.pack(order + "HI", 42, 8 + len(body))
    return start + body + struct.pack(order + "H", len(tags)) + entries + bytes(4)


def saved(image, kind, **options):
    buffer = io.BytesIO()
    image.save(buffer, kind, **options)
    return buffer.getvalue()


@pytest.fixture
def read(tmp_path):
    def read(content):
        (tmp_path / "picture").write_bytes(content)
        return read_image(tmp_path / "picture")

    return read


@pytest.mark.parametrize("kind", ["PNG", "TIFF", "BMP"])
@pytest.mark.parametrize("mode", ["L", "RGB", "P"])
def test_grey_is_the_same_however_it_is_saved(read, kind, mode):
    picture = read(saved(Image.fromarray(GREY).convert(mode), kind))
    assert picture.dtype == np.float32
    np.testing.assert_array_equal(picture, GREY[..., None] / np.float32(255))


@pytest.mark.parametrize("kind", ["PNG", "TIFF"])
def test_sixteen_bits_are_neither_clipped_nor_stretched(read, kind):
    twelve = DEEP[..., 0] >> 4
    np.testing.assert_allclose(read(saved(Image.fromarray(twelve), kind))[..., 0], twelve / 65535, atol=1e-7)


@pytest.mark.parametrize(("colour_type", "samples"), [(2, 3), (4, 2), (6, 4)])
def test_sixteen_bit_colour_and_alpha_keep_every_bit(read, colour_type, samples):
    values = DEEP[..., :samples]
    expected = values / 65535
    if samples != 3:
        expected = expected[..., :-1] * expected[..., -1:] + 1 - expected[..., -1:]
    content = png(9, 6, 16, colour_type, [row.astype(">u2").tobytes() for row in values])
    np.testing.assert_allclose(read(content), expected, atol=0.51 / 65535)


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("deflate", [False, True])
def test_deep_tiffs(read, order, deflate):
    grey, colour = DEEP[..., :1], DEEP[..., :3]
    signed = (grey.astype(int) - 2**15).astype(np.int16)
    np.testing.assert_allclose(read(tiff(grey, order, 1, deflate)), grey / 65535, atol=1e-7)
    np.testing.assert_allclose(read(tiff(colour, order, 2, deflate)), colour / 65535, atol=1e-7)
    np.testing.assert_allclose(read(tiff(signed, order, 1, deflate)), grey / 65535, atol=1e-7)
    np.testing.assert_allclose(read(tiff(colour, order, 2, deflate, planar=True)), colour / 65535, atol=1 / 255)
    np.testing.assert_allclose(read(tiff(grey / np.float32(65535), order, 1, deflate)), grey / 65535, atol=1e-7)
    np.testing.assert_allclose(read(tiff(grey.astype(np.int32), order, 1, deflate)), grey / 65535, atol=1e-7)
    signed_bytes = (GREY.astype(int) - 128).astype(np.int8)[..., None]
    np.testing.assert_allclose(read(tiff(signed_bytes, order, 1, deflate))[..., 0], GREY / 255, atol=1e-7)


def test_a_tiff_where_zero_is_white(read):
    grey = DEEP[..., :1]
    np.testing.assert_array_equal(read(tiff(65535 - grey, photometric=0)), read(tiff(grey)))


def test_float_tiffs_are_read_only_where_the_scale_is_plain(read):
    shares = GREY / np.float32(255)
    np.testing.assert_array_equal(read(saved(Image.fromarray(shares), "TIFF"))[..., 0], shares)
    with pytest.raises(InputError, match="floats outside 0 to 1"):
        read(saved(Image.fromarray(shares * 9), "TIFF"))


def test_transparency_shows_white(read):
    alpha = np.dstack([COLOUR, GREY])
    share = GREY[..., None] / 255
    np.testing.assert_allclose(read(saved(Image.fromarray(alpha), "PNG")), COLOUR / 255 * share + 1 - share, atol=1e-5)
    keyed = read(saved(Image.fromarray(GREY).convert("P"), "PNG", transparency=int(GREY[0, 0])))
    np.testing.assert_allclose(keyed[..., 0], np.where(GREY[0, 0] == GREY, 1, GREY / 255), atol=1e-6)


TURNS = {
    2: np.fliplr,
    3: lambda a: np.rot90(a, 2),
    4: np.flipud,
    5: np.transpose,
    6: lambda a: np.rot90(a, -1),
    7: lambda a: np.rot90(a, 2).T,
    8: np.rot90,
}


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF"])
@pytest.mark.parametrize("orientation", TURNS)
def test_exif_turns_a_picture_once(read, kind, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    unturned = read(saved(Image.fromarray(GREY), kind))[..., 0]
    turned = read(saved(Image.fromarray(GREY), kind, exif=exif))[..., 0]
    np.testing.assert_array_equal(turned, TURNS[orientation](unturned))


def test_cmyk_jpeg(read):
    picture = read(saved(Image.new("CMYK", (8, 8), (0, 255, 255, 0)), "JPEG", quality=95))
    np.testing.assert_allclose(picture[4, 4], [1, 0, 0], atol=0.02)


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (b"", "empty"),
        (b"image,label\n" * 30, "not a PNG"),
        (saved(Image.fromarray(COLOUR), "PNG")[:100], "damaged or cut short"),
        (saved(Image.fromarray(COLOUR), "JPEG")[:-30], "damaged or cut short"),
        (png(9000, 9000, 8, 0, []), "9000 x 9000 is over the limit"),
        (png(60000, 60000, 8, 0, []), "over the limit"),
        (saved(Image.fromarray(GREY), "TIFF", save_all=True, append_images=[Image.fromarray(GREY)]), "2 frames"),
    ],
    ids=["empty", "text", "short png", "short jpeg", "large", "huge", "stack"],
)
def test_refusals_name_the_file_and_the_cause(read, content, reason):
    with pytest.raises(InputError, match=f"picture: .*{reason}"):
        read(content)


@settings(max_examples=150, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(
    st.sampled_from(["PNG", "JPEG", "TIFF"]), st.lists(st.tuples(st.integers(0, 999), st.integers(0, 255)), max_size=4)
)
def test_a_damaged_file_gives_a_picture_or_one_line(read, kind, changes):
    content = bytearray(saved(Image.fromarray(COLOUR), kind))
    for at, byte in changes:
        content[at % len(content)] = byte
    try:
        picture = read(content)
    except InputError as error:
        assert "\n" not in str(error)
    else:
        assert picture.shape[2] in (1, 3) and 0 <= picture.min() <= picture.max() <= 1
