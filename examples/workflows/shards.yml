# Spreads the cases over as many runners as a ten-minute budget takes, and skips those that the
# change can't affect. Make `verdict` the required check.
name: torchgate
on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read
  pull-requests: write

jobs:
  plan:
    runs-on: ubuntu-latest
    outputs:
      shards: ${{ steps.plan.outputs.shards }}
    steps:
      - uses: actions/checkout@v5
      - id: plan
        uses: OWNER/torchgate/native@v0.1.0
        with:
          shard-budget: 10m

  shard:
    needs: plan
    runs-on: ubuntu-latest
    strategy:
      fail-fast: false
      matrix:
        shard: ${{ fromJSON(needs.plan.outputs.shards) }}
    steps:
      - uses: actions/checkout@v5
      - uses: actions/cache@v5
        with:
          path: torchgate-cache
          key: torchgate-${{ strategy.job-index }}-${{ github.run_id }}
          restore-keys: torchgate-${{ strategy.job-index }}-
      - uses: OWNER/torchgate@v0.1.0
        with:
          install: -r requirements.txt
          shard: ${{ matrix.shard }}
          changed: ${{ github.event_name == 'pull_request' }}
          compile-cache: torchgate-cache
          time-limit: 30m
          report-only: true # the verdict is the next job's
      - uses: actions/upload-artifact@v6
        if: always()
        with:
          name: torchgate-shard-${{ strategy.job-index }}
          path: torchgate-out
          overwrite: true

  verdict:
    needs: shard
    if: always() # a skipped check would count as a pass
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v5
      - uses: actions/download-artifact@v7
        with:
          pattern: torchgate-shard-*
          path: shards
      - uses: OWNER/torchgate/native@v0.1.0
        with:
          merge: shards/*
      - uses: actions/upload-artifact@v6
        if: always()
        with:
          name: torchgate-out
          path: torchgate-out
