"""Makes every kernel split its work among threads, however little there is."""

import pytest

from backbench_runners.npu.kernels import jit


@pytest.fixture(autouse=True, scope="module")
def split_even_the_smallest_work():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(jit, "_WORTH_A_THREAD", 1)
        jit.use_threads(3)
        yield
    jit.use_threads(1)
