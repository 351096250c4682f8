# Runs the models in the job's own environment, as a GPU runner has to.
name: torchgate
on:
  pull_request:

permissions:
  contents: read
  pull-requests: write

jobs:
  gate:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: pip install -e .
      - uses: OWNER/torchgate/native@v0.1.0
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: torchgate-out
          path: torchgate-out
