"""What runs inside a rank: the trial handle, the process group, sharding and Lightning wiring."""
