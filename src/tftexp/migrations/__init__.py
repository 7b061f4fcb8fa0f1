"""Bring what earlier releases stored up to today's formats, so that the rest of the code knows only those."""
