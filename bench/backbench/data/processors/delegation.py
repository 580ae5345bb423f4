"""Hands the work that backbench can't reproduce exactly to transformers, in a helper process."""

import contextlib
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray

from backbench.data.processors.configs import hash_folder
from backbench.errors import BackbenchError, CaseError
from backbench.files import content_key
from backbench.services import StartService
from backbench_runners.protocol import Tensors
from backbench_runners.tensor_files import read_tensors, write_tensors
from backbench_runners.worker import Service

if TYPE_CHECKING:
    from backbench.data.processors.service import TransformersService

_SERVICE: "Service[TransformersService]" = Service(
    "backbench.data.processors.service:TransformersService"
)


class NeedsTransformers(Exception):
    """A type or a setting that backbench doesn't reproduce. The argument names it."""


class Transformers:
    """The transformers class of one folder."""

    def __init__(self, folder: Path, cause: NeedsTransformers, start_service: StartService) -> None:
        self.folder, self._cause = folder.absolute(), cause
        self.service = start_service(_SERVICE)
        with self.explaining(str(folder)):
            self.identity = content_key(self.service.version(), hash_folder(folder))

    @contextlib.contextmanager
    def explaining(self, place: str) -> Iterator[None]:
        """Turn a failed request into a message about the file or the row."""
        try:
            yield
        except CaseError as error:
            if error.code == "runtime_missing":
                problem = "needs transformers; run `pip install optimum-onnx` (the extra `export`)"
            else:
                reason = error.reason.removeprefix("preparing the model failed: ")
                problem = f"was left to transformers, which failed: {reason}"
            raise BackbenchError(f"{place}: {self._cause} {problem}") from error

    def process(
        self, request: Callable[[Path, Path, Path], None], values: NDArray[Any], place: str
    ) -> Tensors:
        """Send an image or a sound to one of the service's methods. No result has a batch axis."""
        with tempfile.TemporaryDirectory() as scratch, self.explaining(place):
            source, result = Path(scratch, "source.npz"), Path(scratch, "result.npz")
            write_tensors(source, {"values": values})
            request(self.folder, source, result)
            return read_tensors(result)
