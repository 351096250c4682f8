version: 2
baseline: baseline.csv
devices:
  cpu: {backends: eager}
geomean_speedup: 1.1
models:
  scorer: {factory: "models.py:scorer", stored_outputs: true, thresholds: {host_reads: 2}}
  repaired: {factory: "models.py:repaired", checks: correctness, results: identical}
scripts:
  score: {script: score.py, metrics: {score: {better: higher, change: 1%}}}
