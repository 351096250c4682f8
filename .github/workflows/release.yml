# Releases the version in gate/__init__.py. The tag goes on a commit beside main, whose action.yml
# names the published image, so that users' jobs pull it instead of building it.
name: Release
on:
  workflow_dispatch:

permissions:
  contents: read

jobs:
  test:
    uses: ./.github/workflows/ci.yml

  release:
    needs: test
    runs-on: ubuntu-latest
    environment: release
    permissions:
      contents: write
      packages: write
      id-token: write
    steps:
      - uses: actions/checkout@v5
      - name: Build the wheel
        run: |
          pipx run build
          version=$(python3 -c 'import gate; print(gate.__version__)')
          if git ls-remote --exit-code --tags origin "v$version"; then
            echo "::error::v$version is released already. Raise the version."
            exit 1
          fi
          echo "TAG=v$version" >> "$GITHUB_ENV"
          echo "IMAGE=ghcr.io/${GITHUB_REPOSITORY,,}:$version" >> "$GITHUB_ENV"
      - name: Build and try the image
        run: |
          docker build --tag "$IMAGE" .
          test "$(docker image inspect --format '{{.Size}}' "$IMAGE")" -lt 4000000000
          cp -r examples/small "$RUNNER_TEMP/small" && echo id,machine > "$RUNNER_TEMP/small/baseline.csv"
          docker run --volume "$RUNNER_TEMP/small:/project" "$IMAGE" run
          docker run --entrypoint /opt/xla/bin/python "$IMAGE" -c 'import torch, torch_xla; print(torch.ones(2, device=torch_xla.device()) + 1)'
      - name: Publish the image
        run: |
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<< "$TOKEN"
          docker push "$IMAGE"
        env:
          TOKEN: ${{ github.token }}
      - uses: pypa/gh-action-pypi-publish@release/v1
      - name: Tag, with the action pointing at the image
        run: |
          digest=$(docker image inspect --format '{{index .RepoDigests 0}}' "$IMAGE")
          sed -i "s|^  image: Dockerfile$|  image: docker://$digest|" action.yml
          git -c user.name='github-actions[bot]' -c user.email='github-actions[bot]@users.noreply.github.com' \
            commit --message "Release $TAG" action.yml
          git push origin "HEAD:refs/tags/$TAG"
          gh release create "$TAG" dist/* --verify-tag --generate-notes
        env:
          GH_TOKEN: ${{ github.token }}
