# Written by `make docs`, from gate/github/inputs.py and docs/action_reference.py.
name: torchgate
description: Gate PyTorch models on correctness, speed and memory.
branding:
  icon: shield
  color: orange
inputs:
  spec:
    description: The spec's path.
    default: torchgate.yaml
  command:
    description: 'In place of a spec: tests, a script or a training to compare with the base, such as
      `pytest tests/models`. It is split as a shell would, but runs without one.'
    default: ''
  steps:
    description: 'With `command`: stops a training after so many optimizer steps.'
    default: ''
  baseline:
    description: A baseline CSV, in place of the spec's.
    default: ''
  only:
    description: Globs of model names or case ids, or `tag:NAME`, one on each line.
    default: ''
  out:
    description: The folder for the results.
    default: torchgate-out
  base:
    description: 'What to duel: `auto` for the event''s base, `previous-tag`, `baseline` for the commit
      that last changed each case''s row, `none`, or a git ref.'
    default: auto
  base-baseline:
    description: Judge against the base's baseline, as a release does.
    default: 'false'
  release-tags:
    description: A glob of the tags that count as releases.
    default: '*'
  fail-on:
    description: Any of `inconclusive`, `skipped` and `loosened`, to make them failures.
    default: ''
  changed:
    description: Skip the cases that are provably as on the base.
    default: 'false'
  time-limit:
    description: Such as `10m`. The run then ends with a report of what didn't run.
    default: ''
  compile-cache:
    description: A folder for built kernels, to carry over with `actions/cache`.
    default: ''
  jobs:
    description: How many cases prepare at once. By default, as many as there are cores.
    default: ''
  shard-budget:
    description: 'Such as `10m`: run nothing, and output the `shards` that it takes.'
    default: ''
  shard:
    description: 'Such as `1/4`: run that part of the cases, and leave the comment to `merge`.'
    default: ''
  merge:
    description: Globs of the shards' folders, one on each line, to join in place of a run.
    default: ''
  csv:
    description: Result CSVs to check in place of a spec, one on each line.
    default: ''
  check:
    description: 'For `csv`: `perf`, `latency`, `status`, or against `baseline`: `accuracy`, `graph-breaks`
      or `memory`.'
    default: perf
  threshold:
    description: 'For `perf` and `latency`: the target of models without a `baseline` row.'
    default: ''
  threshold-scale:
    description: Relaxes each of those targets.
    default: '1'
  partial:
    description: 'For `csv`: expected models may be absent, as in one shard''s file.'
    default: 'false'
  flaky:
    description: 'For `csv`: globs of models whose failures don''t block, one on each line.'
    default: ''
  report-only:
    description: Report everything, but let the step succeed on any verdict.
    default: 'false'
  comment:
    description: 'When to comment on a pull request: `always`, `on-failure`, `never`.'
    default: always
  comment-key:
    description: Tells one job's comment from another's. By default, its workflow, name, matrix, and spec
      or command.
    default: ''
  matrix:
    description: Part of that default. There is no need to set it.
    default: ${{ toJSON(matrix) }}
  comment-from:
    description: 'On `workflow_run`: run nothing, and comment from the results in this folder.'
    default: ''
  artifact:
    description: The name that you upload `out` under, for the reports' commands.
    default: torchgate-out
  install:
    description: 'Container only: arguments for `pip install`, such as `-r requirements.txt` or `-e .`.'
    default: ''
  python:
    description: The workers' Python. By default the image's, or for `native` that on PATH.
    default: ''
  base-python:
    description: The Python of the duel's base. By default, what its commit asks for.
    default: ''
  github-token:
    description: Used for the comment, and for nothing else.
    default: ${{ github.token }}
outputs:
  verdict:
    description: '`pass`, `inconclusive`, `fail` or `error`, also with `report-only`.'
  regressed:
    description: The regressed models as a JSON list, the worst first.
  shards:
    description: 'With `shard-budget`: a JSON list for a matrix.'
  out:
    description: The folder of the results.
  results-json:
    description: The path of `results.json`.
  results-csv:
    description: The path of `results.csv`.
  summary:
    description: The path of `summary.md`.
runs:
  using: docker
  image: Dockerfile
  args:
  - action
