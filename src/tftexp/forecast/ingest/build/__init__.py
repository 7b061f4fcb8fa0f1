"""From dated rows to the arrays of a panel."""
