"""Hydra's sweeper and launcher. Every Hydra app imports these at start, so their imports stay light."""
