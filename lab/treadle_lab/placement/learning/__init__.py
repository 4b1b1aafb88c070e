"""Placement by reinforcement learning. It needs the extra `treadle[learning]`."""
