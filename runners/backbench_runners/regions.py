"""Names what a timed call includes, for `Placement.timed_region`.

Every call starts with its inputs in host memory, and ends when its outputs are there. What differs
is the kind of memory: a device reads pinned memory directly, and pageable memory through a copy.
"""

PAGEABLE = "pageable host to host"
"""The inputs are ordinary arrays. Any copy that the device needs is part of the call."""
PINNED = "pinned host to host"
"""The inputs are in memory that the device reads directly. Putting them there is not timed."""
