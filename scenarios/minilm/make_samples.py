"""Tokenizes data.txt and calibration.txt into samples. It needs `pip install 'tokenizers<1'`."""

from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

SENTENCES_PER_LENGTH = {32: 1, 64: 3, 128: 6}
SAMPLES_PER_LENGTH = 8

REPO, REVISION = "Xenova/all-MiniLM-L6-v2", "751bff37182d3f1213fa05d7196b954e230abad9"
tokenizer = Tokenizer.from_file(hf_hub_download(REPO, "tokenizer.json", revision=REVISION))
for source in Path(__file__).parent.glob("*.txt"):
    sentences = source.read_text(encoding="utf-8").splitlines()
    folder = source.with_suffix("")
    folder.mkdir(exist_ok=True)
    for length, count in SENTENCES_PER_LENGTH.items():
        tokenizer.enable_padding(length=length)
        tokenizer.enable_truncation(length)
        for index in range(SAMPLES_PER_LENGTH):
            encoded = tokenizer.encode(" ".join((sentences * 2)[3 * index :][:count]))
            np.savez_compressed(
                folder / f"{length:03}-{index}.npz",
                input_ids=np.array([encoded.ids], np.int64),
                attention_mask=np.array([encoded.attention_mask], np.int64),
            )
