"""The rules, each a function from a case's evidence to findings. `judge/cases.py` lists them.

Correctness: `status`, `known`, `results`, `outputs` and `quality`. Performance: `duel` (which `why`
explains), `speed`, `budgets`, `counts` and `overheads`. A script's metrics: `scripts`. What was not
checked: `gaps` if it was asked for, and `ungated` if it was not.
"""
