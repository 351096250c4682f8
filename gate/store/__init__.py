"""What outlives a run.

`baseline` reads and writes the baseline CSV, whose cells `columns` converts. `accepted` keeps
the accepted changes, whose figures `amendments` applies to the baseline. `project` joins those with
the spec. `reports` writes the files in `--out`, `results` is `results.json`, and `journal` keeps
each finished case for `--resume`. `migrations` upgrades what earlier releases stored.
"""
