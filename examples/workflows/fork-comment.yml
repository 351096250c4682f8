# Comments on pull requests from forks, whose own run has a read-only token.
# It has a token that can write, so it must never check out or run the fork's code.
name: torchgate comment
on:
  workflow_run:
    workflows: [torchgate]
    types: [completed]

permissions:
  actions: read
  pull-requests: write

jobs:
  comment:
    if: >-
      github.event.workflow_run.event == 'pull_request'
      && github.event.workflow_run.conclusion != 'cancelled'
      && github.event.workflow_run.head_repository.full_name != github.repository
    runs-on: ubuntu-latest
    steps:
      - uses: actions/download-artifact@v7
        continue-on-error: true # a broken spec leaves no results, which the comment has to say
        with:
          name: torchgate-out
          path: ${{ runner.temp }}/untrusted
          run-id: ${{ github.event.workflow_run.id }}
          github-token: ${{ github.token }}
      - uses: OWNER/torchgate/native@v0.1.0
        with:
          comment-from: ${{ runner.temp }}/untrusted
