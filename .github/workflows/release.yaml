# A tag vVERSION publishes the images, the charts and the binaries. See CONTRIBUTING.md.
name: Release
on:
  push:
    tags: ["v*"]
permissions: {}
defaults:
  run:
    shell: bash

jobs:
  check:
    runs-on: ubuntu-24.04
    permissions: {contents: read}
    outputs:
      version: ${{ steps.names.outputs.version }}
      registry: ${{ steps.names.outputs.registry }}
    steps:
      - uses: actions/checkout@v4
        with: {persist-credentials: false}
      - id: names
        name: The tag is the version of everything
        run: |
          version=${GITHUB_REF_NAME#v}
          grep -qxF "version = \"$version\"" Cargo.toml
          grep -qxF "appVersion: $version" charts/ottla-operator/Chart.yaml
          for chart in charts/*/Chart.yaml; do grep -qxF "version: $version" "$chart"; done
          grep -qxF "## $version" CHANGELOG.md
          printf 'version=%s\nregistry=ghcr.io/%s\n' "$version" "${GITHUB_REPOSITORY_OWNER,,}" >>"$GITHUB_OUTPUT"

  # Each on its own kind of machine, so that nothing is emulated and what is built can be run.
  build:
    needs: check
    strategy:
      matrix:
        include:
          - {arch: amd64, runner: ubuntu-24.04}
          - {arch: arm64, runner: ubuntu-24.04-arm}
    runs-on: ${{ matrix.runner }}
    permissions: {contents: read, packages: write}
    env:
      ARCH: ${{ matrix.arch }}
      VERSION: ${{ needs.check.outputs.version }}
      REGISTRY: ${{ needs.check.outputs.registry }}
    steps:
      - uses: actions/checkout@v4
        with: {persist-credentials: false}
      - name: Build the images
        run: |
          for name in ottla ottla-operator; do
            docker build --target "$name" --tag "$REGISTRY/$name:$VERSION-$ARCH" \
              --label "org.opencontainers.image.source=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" \
              --label "org.opencontainers.image.version=$VERSION" .
          done
      - name: Run a cluster from the image
        run: |
          docker run --detach --name dev --tmpfs /data:mode=1777 "$REGISTRY/ottla:$VERSION-$ARCH" dev --dir /data
          docker exec dev /ottla cluster health --wait
          docker exec dev /ottla topic create greetings
          echo hello | docker exec --interactive dev /ottla produce greetings
          test "$(docker exec dev /ottla consume greetings)" = hello
          docker cp dev:/ottla .
          tar -czf "ottla-$VERSION-linux-$ARCH.tar.gz" ottla LICENSE
      - name: Push the images
        env:
          TOKEN: ${{ github.token }}
        run: |
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
          for name in ottla ottla-operator; do docker push "$REGISTRY/$name:$VERSION-$ARCH"; done
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.arch }}
          path: ottla-*.tar.gz

  publish:
    needs: [check, build]
    runs-on: ubuntu-24.04
    permissions: {contents: write, packages: write}
    env:
      VERSION: ${{ needs.check.outputs.version }}
      REGISTRY: ${{ needs.check.outputs.registry }}
      GH_TOKEN: ${{ github.token }}
    steps:
      - uses: actions/checkout@v4
        with: {persist-credentials: false}
      - uses: actions/download-artifact@v4
        with: {path: binaries, merge-multiple: true}
      - name: Join the images of both architectures
        run: |
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          for name in ottla ottla-operator; do
            docker buildx imagetools create --tag "$REGISTRY/$name:$VERSION" "$REGISTRY/$name:$VERSION-"{amd64,arm64}
          done
      - name: Push the charts
        run: |
          make charts RUNBOOK_URL="$GITHUB_SERVER_URL/$GITHUB_REPOSITORY/blob/$GITHUB_REF_NAME/docs/runbook.md"
          helm registry login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          for chart in target/charts/*.tgz; do helm push "$chart" "oci://$REGISTRY/charts"; done
      - name: Make the release
        run: |
          awk -v heading="## $VERSION" '/^## / { ours = $0 == heading; next } ours' CHANGELOG.md >notes.md
          mv target/charts/*.tgz binaries
          (cd binaries && sha256sum -- *) >SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --verify-tag --notes-file notes.md binaries/* SHA256SUMS
