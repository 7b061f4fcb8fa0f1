"""Devices, and the processes between the driver and the ranks."""
