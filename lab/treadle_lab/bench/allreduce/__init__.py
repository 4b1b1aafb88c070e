"""All-reduce: against Gloo in the lab, at scale in virtual time, with pruning, and on one core."""
