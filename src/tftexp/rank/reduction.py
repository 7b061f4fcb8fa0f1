"""A wrapped model that version 0.1 or 0.2 pickled names this function."""


def _unwrapped(module: object) -> object:
    return module
