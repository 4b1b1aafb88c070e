"""The functions that the tour calls on hosts, one module for each step."""
