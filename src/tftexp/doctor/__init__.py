"""`tftexp doctor`: whether this machine can train."""
