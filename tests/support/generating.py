"""Loads a generation into runners in the test's own process, with its files as they are."""

import json
from dataclasses import asdict
from pathlib import Path

from backbench.backends.catalog import installed
from backbench.models.cache import Cache
from backbench.models.decoder_files import open_decoder
from backbench.models.generation.assembly import GenerationAssembly
from backbench.models.generation.config import DecoderConfig
from backbench_runners.assemblies import AssemblySpec, PartSpec
from backbench_runners.protocol import LoadSpec


def assembly_of(folder):
    models = open_decoder(str(folder), Path(), Cache(), installed().formats)
    return GenerationAssembly(
        models, DecoderConfig(json.loads((folder / "config.json").read_text()))
    )


def loaded(runner_class, folder, prompt_tokens, new_tokens, **fields):
    """Return the GenerationRunner of an export's folder. `fields` go to each part's spec."""
    assembly = assembly_of(folder)
    shapes = {"input_ids": [1, prompt_tokens], "continuation_ids": [1, new_tokens]}
    uses, wiring = assembly.uses(shapes), assembly.wiring(shapes)
    parts = []
    for part in assembly.parts:
        use = uses[part.name]
        usual = {
            "model": str(part.model.path),
            "device": "cpu",
            "precision": "fp32",
            "threads": 1,
            "shapes": use.shapes,
            "min_shapes": use.least,
            "opt_shapes": use.shapes,
            "max_shapes": use.most,
            "fixed_dims": {},
            "output_names": list(part.model.outputs),
            "model_facts": asdict(part.model.storage),
        }
        parts.append(PartSpec(name=part.name, runner="", spec=LoadSpec(**usual | fields)))
    runner = wiring.runner({part.name: runner_class() for part in parts})
    runner.load(AssemblySpec(**vars(parts[0].spec), parts=parts, wiring=wiring))
    return runner
