"""Windows of a panel: which ones are drawn, and the cycles that they follow."""
