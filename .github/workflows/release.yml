# From a tag vVERSION: drafts a release with the tarballs and SBOMs, and pushes the images. Each gets
# provenance and a keyless signature, which docs/CONTRIBUTING.md says how to verify.
name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  # This job cannot sign or publish, so neither can a crate's build script.
  tarballs:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false

      - name: Check that the tag is Cargo.toml's version
        run: |
          package=$(cargo pkgid --locked)
          test "v${package##*[#@]}" = "$GITHUB_REF_NAME"

      - name: Build and check every architecture
        run: |
          tests/release/check --all
          scripts/release source

      - uses: actions/upload-artifact@v4
        with:
          name: dist
          path: dist/
          if-no-files-found: error

  publish:
    needs: tarballs
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    permissions:
      attestations: write
      contents: write
      id-token: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          name: dist

      - uses: actions/attest-build-provenance@v2
        with:
          subject-checksums: SHA256SUMS

      - uses: sigstore/cosign-installer@v3

      - name: Sign the checksums
        run: cosign sign-blob --yes --bundle SHA256SUMS.bundle SHA256SUMS

      - name: Draft the release
        env:
          GH_TOKEN: ${{ github.token }}
        run: gh release create "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" --draft --verify-tag --generate-notes ./*

  images:
    needs: tarballs
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    permissions:
      attestations: write
      contents: read
      id-token: write
      packages: write
    strategy:
      matrix:
        target: [binary, proxy, shim-only]
        platforms: ["linux/amd64,linux/arm64,linux/arm/v6,linux/arm/v7,linux/ppc64le,linux/riscv64,linux/s390x"]
        # These two hold Debian's programs. Debian 12 has no riscv64, and nothing for ARMv6.
        include:
          - target: minimal
            platforms: linux/amd64,linux/arm64,linux/arm/v7,linux/ppc64le,linux/s390x
          - target: debian
            platforms: linux/amd64,linux/arm64,linux/arm/v7,linux/ppc64le,linux/s390x
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false

      - name: Name the image
        id: name
        env:
          REGISTRY: ${{ vars.IMAGE_REGISTRY }}
        run: |
          echo "image=${REGISTRY:?set the repository variable IMAGE_REGISTRY}/${GITHUB_REPOSITORY,,}" >>"$GITHUB_OUTPUT"
          echo "version=${GITHUB_REF_NAME#v}" >>"$GITHUB_OUTPUT"

      - uses: docker/setup-qemu-action@v3
      - uses: docker/setup-buildx-action@v3
      - uses: sigstore/cosign-installer@v3
      - uses: docker/login-action@v3
        with:
          registry: ${{ vars.IMAGE_REGISTRY }}
          username: ${{ github.actor }}
          password: ${{ github.token }}

      - uses: docker/build-push-action@v6
        id: build
        with:
          context: .
          target: ${{ matrix.target }}
          platforms: ${{ matrix.platforms }}
          tags: ${{ steps.name.outputs.image }}:${{ steps.name.outputs.version }}-${{ matrix.target }}
          provenance: mode=max
          sbom: true
          push: true

      - uses: actions/attest-build-provenance@v2
        with:
          subject-name: ${{ steps.name.outputs.image }}
          subject-digest: ${{ steps.build.outputs.digest }}
          push-to-registry: true

      - name: Sign the image
        env:
          IMAGE: ${{ steps.name.outputs.image }}@${{ steps.build.outputs.digest }}
        run: cosign sign --yes "$IMAGE"
