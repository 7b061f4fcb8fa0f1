"""Python imports this at start-up. Only the fork server gets the devices, so the product itself runs unchanged."""

import sys

if "tftexp.runner.launch.server" in sys.orig_argv:
    import pretend_cuda  # noqa: F401
