version: 1
baseline: baseline.csv
devices:
  cpu:
    backends:
      eager: {}
      traced: {use: aot_eager, fullgraph: false, thresholds: {flops: 1%}}
thresholds: {slowdown: 10%}
models:
  scorer:
    factory: models.py:scorer
    params: {rows: 4}
    backends: eager
    mode: [inference, training]
    stored_outputs: true
    tolerance: {float32: 2e-4}
    outputs: {scores: {allow_nan: true}}
    dynamic: {rows: {min: 2, max: 6, axes: {x: 0}}}
    tags: quick
  lost:
    factory: models.py:lost
    backends: traced
    checks: correctness
    known_failures: {reason: a negative input, status: fail_accuracy, match: NaN}
  later: {factory: "absent.py:make", backends: eager, skip: not written yet}
scripts:
  score: {script: score.py, metrics: {score: {better: higher, target: 0.5, change: 1%}}}
