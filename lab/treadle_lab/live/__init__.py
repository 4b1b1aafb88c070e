"""Fabrics on real sockets, in namespaces of their own.

`Lab` is a whole fabric in Mininet, and `Rig` is one switch with every port in the caller's hands.
Each has a process inside its namespaces that is their PID 1, so when it ends, for whatever reason,
the kernel ends every other process and removes every interface.
"""
