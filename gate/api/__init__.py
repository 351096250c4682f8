"""The Python API and the pytest plugin's tests. Users import its names from `torchgate`.

`running.py` runs a spec, `pytest_cases.py` makes its cases tests, and `sweeps.py` sweeps a script.
`recording.py` captures real inputs. The checks that need no spec are `tolerance.py` (a backend
against eager), `differences.py` (two outputs) and `inference.py` (finite values and shapes).
"""
