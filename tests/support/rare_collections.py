"""Makes the garbage collector run as rarely as in the command line, which speeds up imports."""

import gc

gc.set_threshold(50_000)
