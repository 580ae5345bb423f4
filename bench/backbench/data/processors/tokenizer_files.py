"""Builds the tokenizer.json that transformers would use, from a checkpoint's files.

transformers doesn't take that file as it is: its tokenizer classes overwrite some parts with the
settings of tokenizer_config.json, or with their own defaults.
"""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from backbench.data.processors.configs import Config, ModelConfig, read_object
from backbench.data.processors.delegation import NeedsTransformers
from backbench.errors import BackbenchError
from backbench.files import check_file
from backbench.validation import read_text, validate

Document = dict[str, Any]
_MAX_TOKENIZER_MIB = 256
_FILES_FOR_TRANSFORMERS = ("vocab.*", "*.model", "*.spm", "tokenizer_config.json")

# A family is a class's name without `Tokenizer`, or a model type, in lower case and without dashes.
_WORD_PIECE = ("bert", "distilbert", "electra", "mobilebert", "squeezebert", "convbert")
_BERT_NORMALIZER = (*_WORD_PIECE, "mpnet")
_ADDS_BOS = {"llama": True, "gemma": True, "gptneox": False}
_PADS_LEFT = ("llama", "gemma")
_HAS_NO_PAD = ("llama", "gpt2", "gptneox")
_UNCHANGED = (
    *("", "pretrained", "modernbert", "gpt2", "qwen2", "t5", "albert", "clip"),
    *("roberta", "xlmroberta", "camembert", "bart", "deberta", "debertav2"),
)
_BERT_TOKENS = {
    f"{role}_token": f"[{role.upper()}]" for role in ("unk", "sep", "pad", "cls", "mask")
}
_DEFAULT_TOKENS = {"llama": ("<s>", "</s>"), "gemma": ("<bos>", "<eos>")}


class Token(Config):
    content: str
    single_word: bool = False
    lstrip: bool = False
    rstrip: bool = False
    normalized: bool = False
    special: bool = True


class TokenizerConfig(Config):
    tokenizer_class: str | None = None
    model_max_length: float | None = None
    padding_side: Literal["left", "right"] | None = None
    truncation_side: Literal["left", "right"] | None = None
    do_lower_case: bool = True
    do_basic_tokenize: bool = True
    strip_accents: bool | None = None
    tokenize_chinese_chars: bool = True
    add_prefix_space: bool | None = None
    add_bos_token: bool | None = None
    add_eos_token: bool = False
    split_special_tokens: bool = False
    from_slow: bool = False
    added_tokens_decoder: dict[int, Token] = {}
    additional_special_tokens: list[str | Token] | None = None
    bos_token: str | Token | None = None
    eos_token: str | Token | None = None
    unk_token: str | Token | None = None
    sep_token: str | Token | None = None
    pad_token: str | Token | None = None
    cls_token: str | Token | None = None
    mask_token: str | Token | None = None

    def token(self, role: str) -> str | None:
        token: str | Token | None = getattr(self, role)
        return token.content if isinstance(token, Token) else token


@dataclass(frozen=True)
class TokenizerFiles:
    document: Document
    """The content of a tokenizer.json that neither pads nor truncates."""
    pad_id: int | None
    pad_segment: int
    pads_left: bool
    cuts_left: bool


def read_tokenizer_config(folder: Path) -> TokenizerConfig:
    settings = read_object(path := folder / "tokenizer_config.json")
    if (
        "added_tokens_decoder" not in settings
    ):  # newer checkpoints keep the map only for old readers
        settings |= read_object(folder / "special_tokens_map.json")
    return validate(settings, TokenizerConfig, path)


def read_tokenizer(folder: Path, config: TokenizerConfig, model: ModelConfig) -> TokenizerFiles:
    """Raise NeedsTransformers if the checkpoint's class would do more than is done here."""
    name = config.tokenizer_class or model.tokenizer_class or model.model_type or ""
    family = re.sub(r"tokenizer(fast)?$|sbackend$|[-_]", "", name.casefold())
    if family in _WORD_PIECE or not (family or (folder / "tokenizer.json").exists()):
        unset = {role: token for role, token in _BERT_TOKENS.items() if not config.token(role)}
        config = config.model_copy(update=unset)
    path = folder / "tokenizer.json"
    try:
        if path.exists():
            document = read_object(path, _MAX_TOKENIZER_MIB)
        else:
            document = _from_vocabulary(folder, config, family)
        padding, truncation = document.get("padding") or {}, document.get("truncation") or {}
        document |= {"padding": None, "truncation": None}
        ids = _ids(document)
        if (folder / "tokenizer_config.json").exists() or not path.exists():
            _check_family(family, name, config)
            _add_tokens(document, ids, config, folder)
            _overwrite(document, ids, config, family)
        usual_pads = () if family in _HAS_NO_PAD else ("[PAD]", "<pad>")
        pad_names = config.token("pad_token"), padding.get("pad_token"), *usual_pads
        padding_side = config.padding_side or padding.get("direction")
        return TokenizerFiles(
            document,
            pad_id=next((ids[token] for token in pad_names if token in ids), None),
            pad_segment=int(padding.get("pad_type_id", 0)),
            pads_left=padding_side.casefold() == "left" if padding_side else family in _PADS_LEFT,
            cuts_left=(config.truncation_side or truncation.get("direction")) in ("left", "Left"),
        )
    except (KeyError, TypeError, AttributeError, ValueError) as error:
        problem = f"not a tokenizer as the tokenizers library saves it ({error!r:.200})"
        raise BackbenchError(f"{path}: {problem}") from error


def _check_family(family: str, name: str, config: TokenizerConfig) -> None:
    if family not in (*_BERT_NORMALIZER, *_ADDS_BOS, *_UNCHANGED):
        raise NeedsTransformers(f"the tokenizer {name!r}")
    if config.split_special_tokens:
        raise NeedsTransformers("the setting `split_special_tokens`")
    if config.from_slow or (family in ("llama", "t5") and config.add_prefix_space is not None):
        raise NeedsTransformers("a tokenizer that is rebuilt from its SentencePiece model")


def _from_vocabulary(folder: Path, config: TokenizerConfig, family: str) -> Document:
    """Build BERT's tokenizer from vocab.txt, which has a token on each line."""
    path = folder / "vocab.txt"
    if not any(any(folder.glob(pattern)) for pattern in _FILES_FOR_TRANSFORMERS):
        raise BackbenchError(
            f"{folder}: found no tokenizer.json, which text needs; name a folder or an "
            "hf://owner/repo that has the model's tokenizer with --processor"
        )
    if family not in ("", *_WORD_PIECE) or not path.exists() or not config.do_basic_tokenize:
        raise NeedsTransformers("a tokenizer without a tokenizer.json")
    if not family and "do_lower_case" not in config.model_fields_set:
        raise BackbenchError(
            f"{path}: nothing says whether the model reads lower case only; write "
            '{"do_lower_case": true}, or false, to a tokenizer_config.json beside it'
        )
    check_file(path, "a vocabulary", 1)
    lines = read_text(path, "a vocabulary", _MAX_TOKENIZER_MIB).removesuffix("\n").split("\n")
    ids = {token: index for index, token in enumerate(lines)}
    unknown, first, last = map(config.token, ("unk_token", "cls_token", "sep_token"))
    if missing := [token for token in (unknown, first, last) if token not in ids]:
        raise BackbenchError(f"{path}: not BERT's vocabulary, since it lacks {missing[0]!r}")
    return {
        "version": "1.0",
        "added_tokens": [],
        "normalizer": {"type": "BertNormalizer", "clean_text": True},
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "post_processor": {
            "type": "BertProcessing",
            "cls": [first, ids[str(first)]],
            "sep": [last, ids[str(last)]],
        },
        "decoder": None,
        "model": {
            "type": "WordPiece",
            "vocab": ids,
            "unk_token": unknown,
            "continuing_subword_prefix": "##",
            "max_input_chars_per_word": 100,
        },
    }


def _ids(document: Document) -> dict[str, int]:
    vocabulary = document["model"]["vocab"]
    if isinstance(vocabulary, list):  # Unigram's, of tokens and their scores
        vocabulary = {token: index for index, (token, _) in enumerate(vocabulary)}
    added = {token["content"]: token["id"] for token in document.get("added_tokens", [])}
    return {**vocabulary, **added}


def _add_tokens(
    document: Document, ids: dict[str, int], config: TokenizerConfig, folder: Path
) -> None:
    """Add the tokens that the config lists, which are matched whole before the text is split."""
    added = {token["content"]: token for token in document.get("added_tokens", [])}

    def add(token: Token) -> None:
        fields = token.model_dump(include=set(Token.model_fields))
        added[token.content] = {"id": ids[token.content], **fields}

    for index, token in config.added_tokens_decoder.items():
        if ids.setdefault(token.content, index) != index:
            raise NeedsTransformers(f"the token {token.content!r}, which has two ids,")
        add(token)
    named = [getattr(config, role) for role in (*_BERT_TOKENS, "bos_token", "eos_token")]
    for one in filter(None, [*named, *(config.additional_special_tokens or [])]):
        token = Token(content=one) if isinstance(one, str) else one
        if token.content not in ids:
            raise NeedsTransformers(f"the token {token.content!r}, which has no id,")
        if token.content not in added:
            add(token)
    if not read_object(folder / "added_tokens.json").keys() <= added.keys():
        raise NeedsTransformers("added_tokens.json")
    document["added_tokens"] = sorted(added.values(), key=lambda token: token["id"])


def _overwrite(
    document: Document, ids: dict[str, int], config: TokenizerConfig, family: str
) -> None:
    normalizer, splitter = document.get("normalizer") or {}, document.get("pre_tokenizer") or {}
    is_incomplete = "lowercase" not in normalizer
    if normalizer.get("type") == "BertNormalizer" and (family in _BERT_NORMALIZER or is_incomplete):
        normalizer["lowercase"] = config.do_lower_case
        normalizer["strip_accents"] = config.strip_accents
        normalizer["handle_chinese_chars"] = config.tokenize_chinese_chars
    if splitter.get("type") == "ByteLevel":
        splitter["add_prefix_space"] = bool(config.add_prefix_space)
    if family in _ADDS_BOS:
        bos, eos = _DEFAULT_TOKENS.get(family, ("<|endoftext|>", "<|endoftext|>"))
        adds_bos = _ADDS_BOS[family] if config.add_bos_token is None else config.add_bos_token
        before = [config.token("bos_token") or bos] if adds_bos else []
        after = [config.token("eos_token") or eos] if config.add_eos_token else []
        document["post_processor"] = _template(before, after, ids)


def _template(before: list[str], after: list[str], ids: dict[str, int]) -> Document:
    """Make the post-processor that puts these tokens around each text."""

    def around(text: str, segment: int) -> list[Document]:
        return [
            *({"SpecialToken": {"id": token, "type_id": segment}} for token in before),
            {"Sequence": {"id": text, "type_id": segment}},
            *({"SpecialToken": {"id": token, "type_id": segment}} for token in after),
        ]

    return {
        "type": "TemplateProcessing",
        "single": around("A", 0),
        "pair": around("A", 0) + around("B", 1),
        "special_tokens": {
            token: {"id": token, "ids": [ids[token]], "tokens": [token]} for token in before + after
        },
    }
