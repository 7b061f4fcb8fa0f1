"""Ready sweeps, chosen with `template=NAME`."""
