# Creates a tag only if the whole suite holds up against the previous release.
name: tag
on:
  workflow_dispatch:
    inputs:
      tag:
        description: The tag to create, such as v1.4.0
        required: true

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

  tag:
    needs: gate
    runs-on: ubuntu-latest
    permissions:
      contents: write
    steps:
      - run: gh release create "$TAG" --target "$GITHUB_SHA" --generate-notes
        env:
          TAG: ${{ inputs.tag }}
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
