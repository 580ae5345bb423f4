import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from PIL import Image

import raw_samples as raw
from backbench.data.processors import image_files
from backbench.errors import BackbenchError
from raw_samples import declared, encoded, image, noise

UNCHANGED = {"do_rescale": False, "do_normalize": False}


def opened(steps, pixels=raw.PIXELS, **files):
    return raw.opened("image", [pixels], preprocessor_config=steps, **files)


def read(example):
    return encoded(opened(UNCHANGED), example)["pixel_values"].transpose(1, 2, 0)


def test_resnets_steps():
    mean, std = [0.4, 0.5, 0.6], [0.1, 0.2, 0.3]
    config = {"size": 14, "resample": 3, "image_mean": mean, "image_std": std}
    pixels = noise(40, 60)
    got = encoded(opened(config, config={"model_type": "resnet"}), image(pixels))
    expected = Image.fromarray(pixels).resize((24, 16), Image.BICUBIC).crop((5, 1, 19, 15))
    expected = (np.asarray(expected) / 255 - mean) / std
    np.testing.assert_allclose(got["pixel_values"], expected.transpose(2, 0, 1), atol=1e-5)


@pytest.mark.parametrize("shape", [(8, 4, 6, 3), ("n", "h", "w", "channels")])
@pytest.mark.parametrize("dtype", ["uint8", "float16"])
def test_channels_last(shape, dtype):
    got = encoded(opened(UNCHANGED, declared("x", dtype, shape)), image(noise(4, 6)))["x"]
    assert got.dtype == dtype
    np.testing.assert_array_equal(got, noise(4, 6))


def test_a_model_with_one_channel():
    pixels, grey = declared("x", "float32", (1, 1, 2, 2)), image(np.full((5, 5, 3), 51, np.uint8))
    got = encoded(opened({"size": 2, "image_mean": 0.1, "image_std": 0.5}, pixels), grey)["x"]
    np.testing.assert_allclose(got, np.full((1, 2, 2), 0.2), atol=1e-6)
    with pytest.raises(BackbenchError, match="`image_mean` has 3 values"):
        opened({"image_processor_type": "CLIPImageProcessor"}, pixels)


def test_rotation_palette_alpha_and_16_bits():
    pixels, exif = noise(4, 6), Image.Exif()
    exif[0x0112] = 6
    np.testing.assert_array_equal(read(image(pixels, exif=exif)), np.rot90(pixels, -1))
    np.testing.assert_array_equal(read(image(np.dstack([pixels, pixels[..., 0]]))), pixels)
    palette = Image.fromarray(pixels).quantize(24)
    np.testing.assert_array_equal(read(image(palette, transparency=bytes(range(24)))), pixels)
    for name in ("deep.png", "deep.tif", "deep.pgm"):
        deep = image(np.array([[0, 255, 0x8000, 0xFFFF]], np.uint16), name)
        assert read(deep)[0].tolist() == [[value] * 3 for value in (0, 0, 128, 255)]


def test_images_that_are_not_resized_are_cropped_to_the_smallest(caplog):
    processor = opened(UNCHANGED)
    small, large = image(noise(4, 6), "small.png"), image(noise(8, 9), "large.png")
    shapes = processor.fitting_shapes([small, large])
    assert [processor.is_cut(one, shapes) for one in (small, large)] == [False, True]
    got = processor.encode(large, shapes)["pixel_values"][0].transpose(1, 2, 0)
    np.testing.assert_array_equal(got, noise(8, 9)[2:6, 1:7])
    assert not caplog.messages
    padded = processor.encode(small, {"pixel_values": [1, 3, 5, 6]})["pixel_values"]
    np.testing.assert_array_equal(padded[0, 0], noise(4, 6)[[0, 1, 2, 3, 3], :, 0])
    assert "mirrored" in caplog.text
    assert processor.fitting_shapes([image(noise(600, 20))]) == {"pixel_values": [1, 3, 512, 20]}


def test_swin2sr_mirrors_the_edges():
    config = {"image_processor_type": "Swin2SRImageProcessor", "do_rescale": False}
    got = encoded(opened(config), image(noise(6, 8)))["pixel_values"]
    assert got.shape == (3, 8, 16)
    np.testing.assert_array_equal(got[0, 6:, :8], noise(6, 8)[[5, 4], :, 0])


def test_another_size_than_the_processors_is_refused():
    processor = opened({"image_processor_type": "ViTImageProcessor"})
    shapes = {"pixel_values": [1, 3, 128, 128]}
    with pytest.raises(BackbenchError, match=r"gives the shape \[3, 224, 224\]"):
        processor.encode(image(noise(9, 9)), shapes)


def test_without_a_config_the_message_shows_one_that_works():
    with pytest.raises(BackbenchError, match="doesn't guess") as refused:
        raw.opened("image", [raw.PIXELS], config={"model_type": "resnet"})
    processor = opened(json.loads(str(refused.value).splitlines()[-1]))
    assert encoded(processor, image(noise(9, 9)))["pixel_values"].shape == (3, 224, 224)


def test_a_step_that_the_class_lacks_gets_a_warning(caplog):
    plain = opened(config := {"image_processor_type": "ViTImageProcessor"})
    assert opened(config | {"do_center_crop": True, "crop_size": 8}).identity == plain.identity
    assert "`do_center_crop` is ignored" in caplog.text
    assert opened(config | {"image_std": 0.4}).identity != plain.identity


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"size": 8}, "neither a class nor `image_mean`"),
        ({"image_maen": 0.5}, "did you mean 'image_mean'"),
        ({"size": 8, "crop_size": 4} | UNCHANGED, "a square or the shorter side"),
        ({"image_mean": 0, "image_std": [0]}, "`image_std"),
        ({"size": 10**6}, "`size"),
        ({"image_processor_type": "DetrImageProcessor"}, r"Detr.* needs .*the extra `export`"),
        ({"size": {"shortest_edge": 8, "longest_edge": 9}} | UNCHANGED, "needs transformers"),
    ],
)
def test_a_config_that_is_not_followed_is_refused(config, message):
    with pytest.raises(BackbenchError, match=message):
        opened(config)


def test_a_model_that_does_not_suit():
    with pytest.raises(BackbenchError, match="data is images, but the model takes 'input_ids'"):
        opened(UNCHANGED, raw.TEXT_INPUTS[0])
    with pytest.raises(BackbenchError, match="expected 1 or 3 channels"):
        opened(UNCHANGED, declared("x", "float32", (1, 4, 8, 8)))
    processor = opened({"do_normalize": False}, declared("x", "uint8", (1, 3, 4, 6)))
    with pytest.raises(BackbenchError, match=r"don't fit the model's 'x' \(uint8\)"):
        encoded(processor, image(noise(4, 6)))


def test_unreadable_images_are_named(monkeypatch):
    whole = image(noise(60, 60), "cut.jpg").file.read_bytes()
    Path("cut.jpg").write_bytes(whole[: len(whole) // 2])
    image(noise(4, 4), "drawing.png", format="EPS")
    image(np.ones((2, 2), np.float32), "float.tif")
    image(noise(70, 70), "huge.png")
    monkeypatch.setattr(image_files, "MAX_PIXELS", 4000)
    for name, message in {
        "cut.jpg": "truncated",
        "drawing.png": "not an image in a format",
        "float.tif": "which value is white",
        "huge.png": "at most 4,000 pixels",
        "gone.png": "No such file",
    }.items():
        with pytest.raises(BackbenchError, match=f"^{name}: .*{message}"):
            opened(UNCHANGED).fitting_shapes([raw.file(name)])


def test_a_thin_image_is_not_resized_to_a_huge_one():
    with pytest.raises(BackbenchError, match=r"cat\.png: resized to 1120000×224"):
        encoded(opened({"image_processor_type": "CLIPImageProcessor"}), image(noise(1, 5000)))


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.sampled_from(["a.png", "a.jpg", "a.webp"]), st.integers(0, 200), st.integers(0, 255))
def test_a_damaged_image_is_read_or_refused(name, position, value):
    content = bytearray(image(noise(16, 16), name).file.read_bytes())
    content[position] = value
    Path(name).write_bytes(content)
    try:
        assert image_files.read_image(Path(name), name).shape[2] == 3
    except BackbenchError as error:
        assert str(error).startswith(name)
