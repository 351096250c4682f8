# Runs both actions, as they are in this commit, on a small example.
name: Actions
on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read
  pull-requests: write

jobs:
  container:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v5
      # It has no baseline of its own, and an empty one lets the duel be the judge.
      - run: echo id,machine > examples/small/baseline.csv
      - uses: ./
        with:
          spec: examples/small/torchgate.yaml
          comment: on-failure

  native:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: pip install torch==2.13.0 numpy --extra-index-url https://download.pytorch.org/whl/cpu
      - run: echo id,machine > examples/small/baseline.csv
      - uses: ./native
        id: gate
        with:
          spec: examples/small/torchgate.yaml
          comment: on-failure
      - run: test "$VERDICT" = pass
        env:
          VERDICT: ${{ steps.gate.outputs.verdict }}
