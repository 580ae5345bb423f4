"""Exports a checkpoint to stateful IR in fp32 with optimum-intel.

Usage: openvino_export.py CHECKPOINT FOLDER
"""

import sys

from optimum.exporters.openvino import main_export
from optimum.intel.openvino.configuration import OVConfig

if __name__ == "__main__":
    main_export(
        *sys.argv[1:3],
        task="text-generation-with-past",
        ov_config=OVConfig(dtype="fp32"),
        model_loading_kwargs={"torch_dtype": "float32"},
    )
