"""The process on a bonded host that probes its leaves, and routes by those that answer."""
