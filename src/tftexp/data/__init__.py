"""From a user's table to a panel of arrays, and from a panel to its three periods. Imports no torch.

`load` is the way in. A table passes through `sources` (bytes to columns), `layouts` (columns to dated rows), `roles`
(which column is which input) and `assemble` (rows to a `Panel`).
"""
