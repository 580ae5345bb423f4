import json
from pathlib import Path

import numpy as np
import pytest

import raw_samples as raw
from backbench.errors import BackbenchError
from raw_samples import declared, encoded, sound, tone

UNCHANGED = {"sampling_rate": 16_000, "do_normalize": False}


def opened(steps=UNCHANGED, inputs=(raw.WAVEFORM,)):
    return raw.opened("sound", inputs, preprocessor_config=steps)


@pytest.mark.parametrize("name", ["bark.wav", "bark.flac"])
def test_two_channels_are_mixed_and_resampled(name):
    too_high = tone(0.5, 44_100, 15_000)  # it must be filtered out, and not folded down
    stereo = sound(np.stack([tone(0.5, 44_100), too_high], axis=1), 44_100, name, "PCM_16")
    got = encoded(opened(), stereo)["input_values"]
    np.testing.assert_allclose(got[100:-100], tone(0.5)[100:-100] / 2, atol=2e-3)


def test_only_the_real_part_is_normalised_and_unmasked():
    inputs = [declared("audio", "float16"), declared("attention_mask", "float32")]
    processor = opened({"feature_extractor_type": "Wav2Vec2FeatureExtractor"}, inputs)
    rows = encoded(processor, sound([0.1, 0.5, 0.1, 0.5]), 6)
    assert rows["audio"].dtype == "float16"
    assert [row.tolist() for row in rows.values()] == [[-1, 1, -1, 1, 0, 0], [1, 1, 1, 1, 0, 0]]


def test_the_longest_sound_sets_the_length_up_to_a_limit(caplog):
    processor = opened()
    short, long = sound(tone(0.1), name="short.wav"), sound(tone(31), name="long.wav")
    assert processor.fitting_shapes([short]) == {"input_values": [1, 1600]}
    shapes = processor.fitting_shapes([short, long])
    assert [processor.is_cut(one, shapes) for one in (short, long)] == [False, True]
    np.testing.assert_array_equal(processor.encode(long, shapes)["input_values"][0], tone(30))
    assert not caplog.messages
    processor.encode(short, shapes)
    assert "no attention mask" in caplog.text


def test_unreadable_sounds_are_named():
    Path("cut.wav").write_bytes(sound(tone(0.1)).file.read_bytes()[:1000])
    hiss = sound(np.random.default_rng(0).random(96_000), name="cut.ogg", subtype="VORBIS")
    hiss.file.write_bytes(hiss.file.read_bytes()[:20_000])
    Path("text.wav").write_text("woof")
    sound([], name="empty.wav")
    sound([0, np.nan], name="nan.wav")
    sound(np.zeros(3601), 1, name="long.wav")
    for name, message in {
        "cut.wav": "cut off",
        "cut.ogg": "cut off",
        "text.wav": "can't be read",
        "empty.wav": "is empty",
        "nan.wav": "NaN",
        "long.wav": "at most 60 minutes",
        "gone.wav": "No such file",
    }.items():
        with pytest.raises(BackbenchError, match=f"^{name}: .*{message}"):
            opened().fitting_shapes([raw.file(name)])


def test_without_a_config_the_message_shows_one_that_works():
    with pytest.raises(BackbenchError, match="doesn't guess") as refused:
        raw.opened("sound", [raw.WAVEFORM])
    processor = opened(json.loads(str(refused.value).splitlines()[-1]))
    assert encoded(processor, sound(tone(0.1)))["input_values"].std() == pytest.approx(1, abs=1e-3)


@pytest.mark.parametrize(
    ("config", "wanted", "message"),
    [
        ({"sampling_rate": 8000}, raw.WAVEFORM, "neither a class nor `do_normalize`"),
        (UNCHANGED | {"hop_length": 160}, raw.WAVEFORM, "names no class.*'hop_length'"),
        ({"feature_extractor_type": "ASTFeatureExtractor"}, raw.WAVEFORM, r"the extra `export`"),
        (UNCHANGED, raw.PIXELS, "expected a waveform"),
        (UNCHANGED, raw.TEXT_INPUTS[0], "data is sounds, but the model takes 'input_ids'"),
    ],
)
def test_what_is_not_followed_is_refused(config, wanted, message):
    with pytest.raises(BackbenchError, match=message):
        opened(config, [wanted])
