"""For the fork server: work that the upstream model would otherwise repeat in each trial of the drop-in."""

from tftexp.dropin.internals import cache_package_metadata

cache_package_metadata()
