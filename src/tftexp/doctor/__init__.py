"""`tftexp doctor`: whether this machine can train, and with which settings it trains fastest."""
