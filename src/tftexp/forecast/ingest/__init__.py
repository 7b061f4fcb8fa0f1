"""From a user's file or DataFrame to a panel. The entry points are in `load`.

A table passes through `formats` (bytes to columns), `parse` (text to numbers and times), `infer` (the layout, the
frequency and each column's role) and `build` (rows to a `Panel`).
"""
