# Publishes a tag only if the whole suite holds up against the previous release.
name: release
on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  gate:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v5
      - uses: OWNER/torchgate@v0.1.0
        with:
          install: -r requirements.txt
          base: previous-tag
          release-tags: v*
          base-baseline: true
          fail-on: inconclusive, skipped
      - uses: actions/upload-artifact@v6
        if: always()
        with:
          name: torchgate-out
          path: torchgate-out

  publish:
    needs: gate
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v5
      - run: make publish # yours
