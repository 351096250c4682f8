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
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: pip install -e .
      - uses: OWNER/torchgate/native@v0.1.0
      - uses: actions/upload-artifact@v6
        if: always()
        with:
          name: torchgate-out
          path: torchgate-out
