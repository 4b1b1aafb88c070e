"""Wire formats: one module for each file in `p4src/common/`.

A test checks every layout here against the compiled P4, and every constant against its source.
"""
