"""Has Numba fill its registries, which it otherwise does in each process at the first call."""

import numba

numba.njit(lambda: 0)()
