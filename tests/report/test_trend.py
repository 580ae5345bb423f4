import math

import numpy as np

from backbench.report import trend_chart


def test_a_long_history_keeps_its_outliers_in_the_chart():
    logs = np.zeros(5000)
    logs[1234] = math.log(3)
    kept = trend_chart._kept(logs)
    assert 1234 in kept and len(kept) <= 500
