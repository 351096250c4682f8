"""Measures a model that has been warmed up. `catalog/metrics.py` lists the gated figures.

`timing.py` times it on the controller's orders. `memory.py` finds its peak memory, and `growth.py`
memory that grows with every call. `operators.py` counts FLOPs and profiles. `graphs.py` counts
compiled graphs, and `host_reads.py` the reads of a tensor's value into Python.
"""
