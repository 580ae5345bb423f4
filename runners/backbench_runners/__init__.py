"""What runs inside a worker process: it imports only NumPy, psutil and one runtime.

`backbench_runners.protocol` is public, for people who add a backend. The rest is private.
"""

import os

# Each library reads its switch on import. A user's own setting wins.
for _switch in ("OPENVINO_TELEMETRY_OPTOUT", "ORT_DISABLE_TELEMETRY", "NNCF_CI"):
    os.environ.setdefault(_switch, "1")
