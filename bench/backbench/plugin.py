"""What a package needs for its backend's half in the parent; see docs/architecture.md.

The worker's half comes from `backbench_runners.protocol`, and must not import this module.
"""

from backbench.backends.base import Backend
from backbench.models.model import ModelFormat
from backbench.precisions import Precision

__all__ = ["Backend", "ModelFormat", "Precision"]
