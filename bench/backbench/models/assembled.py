"""Makes the `Model` of an assembly."""

from collections.abc import Sequence

from backbench.files import content_key
from backbench.models.assemblies import Assembly
from backbench.models.model import Model
from backbench.tensors import ModelInput


def assembled(
    source: str, assembly: Assembly, inputs: Sequence[ModelInput], outputs: Sequence[str]
) -> Model:
    """Describe the whole. Its format and its precision are those of its largest part."""
    models = [part.model for part in assembly.parts]
    distinct = {model.digest: model for model in models}.values()
    largest = max(models, key=lambda model: model.size_bytes)
    counts = [model.parameters for model in distinct]
    return Model(
        source=source,
        format=largest.format,
        path=None,
        files=tuple(dict.fromkeys(file for model in models for file in model.files)),
        digest=content_key([model.digest for model in models], assembly.identity),
        size_bytes=sum(model.size_bytes for model in distinct),
        parameters=None if None in counts else sum(filter(None, counts)),
        stored_precision=largest.stored_precision,
        storage=largest.storage,
        inputs=tuple(inputs),
        outputs=tuple(outputs),
        is_native=largest.is_native,
        config_folder=models[0].config_folder,
        assembly=assembly,
    )
