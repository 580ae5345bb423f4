"""A target is a backend and one of its devices, written `backend:device`."""


def backend_of(target: str) -> str:
    return target.partition(":")[0]


def device_of(target: str) -> str:
    return target.partition(":")[2]
