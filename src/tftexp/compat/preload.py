"""For the fork server: work that the stock model would otherwise repeat in each trial of the drop-in."""

from contextlib import suppress

with suppress(ImportError):
    from skbase.utils.dependencies import _check_soft_dependencies

    # `configure_optimizers` asks this, and the first call reads every installed package's metadata.
    _check_soft_dependencies("pytorch_optimizer", severity="none")
