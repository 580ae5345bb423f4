"""Makes backbench sample briefly, which is enough where no test looks at a time.

Run as a program, it is the command line.
"""

import os
import time
from unittest import mock

from backbench.cli.app import main
from backbench.measure import processes, stop_rules, turns

stop_rules.StopRule.max_rounds = 3
stop_rules.StopRule.turn_ns = 10**7
stop_rules.StopRule.anchored = False
stop_rules.Quick.energy_cycles = stop_rules.Budget.energy_cycles = 0
stop_rules.StopRule.preloaded = True
turns._ACCELERATOR_REWARM_NS = turns._ACCELERATOR_TURN_NS = 10**7
processes._WARM_NS = 10**7
processes._EMULATION_NS = 10**7

if __name__ == "__main__":
    if "HF_ENDPOINT" in os.environ:  # the hub's client sleeps for 23 s between its retries
        mock.patch("huggingface_hub.utils._http.time", wraps=time, sleep=mock.Mock()).start()
    main()
