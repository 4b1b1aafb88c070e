"""What a server runs: sparse multicast, all-reduce and RoCE."""
