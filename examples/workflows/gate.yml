# Gates pull requests, the merge queue and main. Each night it duels the baseline's commit, which
# catches small slowdowns that add up.
name: torchgate
on:
  pull_request:
  merge_group:
  push:
    branches: [main]
  schedule:
    - cron: "17 3 * * *"
  workflow_dispatch:

permissions:
  contents: read
  pull-requests: write

concurrency:
  group: torchgate-${{ github.event.pull_request.number || github.run_id }}
  cancel-in-progress: true

jobs:
  gate:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v5
      - uses: OWNER/torchgate@v0.1.0
        with:
          install: -r requirements.txt
          base: ${{ github.event_name == 'schedule' && 'baseline' || 'auto' }}
      - uses: actions/upload-artifact@v6
        if: always()
        with:
          name: torchgate-out
          path: torchgate-out
