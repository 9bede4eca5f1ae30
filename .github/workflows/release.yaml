# A tag such as v0.3.0 publishes the image and a GitHub release.
#
# Set the repository variable IMAGE_REPOSITORY to REGISTRY/OWNER/podway. GitHub's
# own registry needs nothing more. For another, also set the secrets
# REGISTRY_USER and REGISTRY_PASSWORD.
name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  check:
    uses: ./.github/workflows/ci.yaml

  publish:
    needs: check
    runs-on: ubuntu-24.04
    permissions:
      contents: write
      packages: write
    env:
      IMAGE_REPOSITORY: ${{ vars.IMAGE_REPOSITORY }}
      VERSION: ${{ github.ref_name }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-go@v5
        with:
          go-version-file: go.mod
      - name: Log in to the registry
        env:
          REGISTRY_USER: ${{ secrets.REGISTRY_USER || github.actor }}
          REGISTRY_PASSWORD: ${{ secrets.REGISTRY_PASSWORD || github.token }}
        run: |
          : "${IMAGE_REPOSITORY:?set this repository variable to REGISTRY/OWNER/podway}"
          docker login "${IMAGE_REPOSITORY%%/*}" --username "$REGISTRY_USER" --password-stdin <<<"$REGISTRY_PASSWORD"
      - name: Build the archives and push the image
        run: make dist push IMAGE="$IMAGE_REPOSITORY:$VERSION"
      - name: Create the release
        env:
          GH_TOKEN: ${{ github.token }}
        run: gh release create "$VERSION" dist/release/* --verify-tag --generate-notes
