"""What every part of Treadle shares: wire formats, ids, target profiles and build tools."""
