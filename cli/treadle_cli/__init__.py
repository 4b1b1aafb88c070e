"""The `treadle` command: parse, call, print."""
