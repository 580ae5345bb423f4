"""Exports small checkpoints with the real libraries, in a worker."""

import json
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
import transformers as tf
from tokenizers import Tokenizer

from backbench.backends.catalog import installed
from backbench.backends.workspace import Limits
from backbench.errors import BackbenchError
from backbench.measure.helpers import HelperPool
from backbench.models import sources
from backbench.models.cache import Cache
from backbench.models.checkpoints import Exporter

pytestmark = pytest.mark.runtime

SMALL = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
BERT = {"vocab_size": 30, "intermediate_size": 32, "initializer_range": 0.5, **SMALL}
RNG = np.random.default_rng(0)
TEXT = {
    "input_ids": RNG.integers(5, 30, (2, 7)),
    "attention_mask": np.array([[1] * 7, [1] * 4 + [0] * 3]),
    "token_type_ids": np.zeros((2, 7), np.int64),
    "position_ids": np.tile(np.arange(7), (2, 1)),
}
IMAGES = {"pixel_values": RNG.standard_normal((2, 3, 24, 40), np.float32)}
SOUNDS = {"input_values": RNG.standard_normal((2, 900), np.float32)}
MODELS = {
    "text": lambda: tf.BertForSequenceClassification(tf.BertConfig(**BERT)),
    "image": lambda: tf.ResNetForImageClassification(
        tf.ResNetConfig(embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1])
    ),
    "sound": lambda: tf.Wav2Vec2ForSequenceClassification(
        tf.Wav2Vec2Config(conv_dim=[8], conv_stride=[40], conv_kernel=[40], **SMALL)
    ),
    "upscaler": lambda: tf.Swin2SRForImageSuperResolution(
        tf.Swin2SRConfig(embed_dim=8, depths=[1], num_heads=[2])
    ),
    "language": lambda: tf.GPT2LMHeadModel(tf.GPT2Config(vocab_size=30, **SMALL)),
}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="module")
def opened():
    helpers = HelperPool(Limits())
    exporter = Exporter(helpers.converter, lambda text: None)
    yield lambda source: sources.open_model(
        source, Path(), Cache(), installed().formats, exporter=exporter
    )
    helpers.stop()


def assert_same(exported, model):
    feed = {one.name: (TEXT | IMAGES | SOUNDS)[one.name] for one in exported.inputs}
    found = onnxruntime.InferenceSession(exported.path).run(None, feed)[0]
    with torch.no_grad():
        expected = model.eval()(**{name: torch.tensor(one) for name, one in feed.items()})[0]
    np.testing.assert_allclose(found, expected, atol=1e-4 * expected.abs().max().item())


def edit(path, **keys):
    Path(path).write_text(json.dumps(json.loads(Path(path).read_text()) | keys))


class Trap:
    """Leaves a file behind if it is unpickled."""

    def __reduce__(self):
        return open, (str(Path("trap").absolute()), "w")


@pytest.mark.parametrize("kind", MODELS)
def test_the_export_computes_what_torch_does(opened, kind):
    (model := MODELS[kind]()).save_pretrained("c")
    exported = opened("c")
    assert_same(exported, model)
    assert len(exported.outputs) == 1  # a language model has no cache of keys and values
    original = Path("c/config.json").read_bytes()
    assert (exported.config_folder() / "config.json").read_bytes() == original


def test_a_model_for_one_image_size_gets_that_shape(opened):
    config = tf.ViTConfig(image_size=32, patch_size=16, intermediate_size=8, **SMALL)
    tf.ViTForImageClassification(config).save_pretrained("c")
    assert [one.shape for one in opened("c").inputs] == [("batch_size", 3, 32, 32)]


def test_shards_of_16_bits_are_exported_in_fp32(opened):
    (model := MODELS["text"]().bfloat16()).save_pretrained("c", max_shard_size="8KB")
    assert Path("c/model.safetensors.index.json").exists()
    exported = opened("c")
    assert exported.stored_precision == "fp32"
    assert_same(exported, model.float())


def test_an_embedder_loses_its_head_and_gains_a_tokenizer_file(opened):
    (model := tf.BertForMaskedLM(tf.BertConfig(**BERT))).save_pretrained("c")  # it has no pooler
    Path("c/modules.json").write_text("[]")
    Path("c/vocab.txt").write_text("[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\ngood\n##s\n")
    exported = opened("c")
    assert exported.outputs == ("last_hidden_state",)
    assert_same(exported, model.bert)
    tokenizer = Tokenizer.from_file(str(exported.config_folder() / "tokenizer.json"))
    assert tokenizer.encode("Goods bad").ids == [2, 5, 6, 1, 3]


def test_a_later_run_imports_no_torch(opened):
    MODELS["text"]().save_pretrained("c")
    path = opened("c").path
    Path("blocked").mkdir()
    for name in "torch", "transformers":
        Path(f"blocked/{name}.py").write_text("raise SystemExit(9)")
    command = [sys.executable, "-m", "backbench", "inspect", "../c"]
    written_ns = path.stat().st_mtime_ns
    assert "logits" in subprocess.check_output(command, cwd="blocked", text=True)
    assert path.stat().st_mtime_ns == written_ns


def test_no_pickle_and_no_code_is_touched_whatever_the_config_names(opened):
    (model := MODELS["text"]()).save_pretrained("c")
    for name in "pytorch_model.bin", "adapter_model.bin", "training_args.bin":
        Path("c", name).write_bytes(pickle.dumps(Trap()))
    Path("c/adapter_config.json").write_text('{"base_model_name_or_path": "elsewhere"}')
    Path("c/own.py").write_text(f"open({str(Path('trap').absolute())!r}, 'w')")
    pickled = str(Path("c/adapter_model.bin").absolute())
    edit("c/config.json", transformers_weights=pickled, _attn_implementation_internal="own/kernel")
    assert_same(opened("c"), model)

    shutil.copytree("c", "coded")
    edit("coded/config.json", auto_map={"AutoConfig": "own.Config", "AutoModel": "own.Model"})
    with pytest.raises(BackbenchError, match="never run"):
        opened("coded")
    Path("c/model.safetensors").write_bytes(pickle.dumps(Trap()))
    with pytest.raises(BackbenchError, match="header"):
        opened("c")
    assert not Path("trap").exists()
    pickle.loads(Path("c/pytorch_model.bin").read_bytes()).close()
    assert Path("trap").exists()


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"architectures": ["BertForSequenceClassification"]}, "lacks classifier.bias.*random"),
        ({"architectures": ["pipeline"]}, "expected one of BertForSequenceClassification"),
        ({"model_type": "new"}, "has no model 'new'"),
    ],
)
def test_a_config_that_does_not_fit_its_weights_is_refused(opened, keys, message):
    tf.BertModel(tf.BertConfig(**BERT)).save_pretrained("c")
    edit("c/config.json", **keys)
    with pytest.raises(BackbenchError, match=message):
        opened("c")
