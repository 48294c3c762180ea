# From a tag vVERSION: drafts a release with the tarballs and SBOMs, and pushes the images. Each gets
# provenance and a keyless signature, which docs/CONTRIBUTING.md says how to verify.
#
# Each platform is a job of its own. If one fails, the others are still released and the run is marked as
# failed. Running the failed jobs again adds that platform to the draft and to the images.
name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false

      - name: Check that the tag is Cargo.toml's version
        run: |
          package=$(cargo pkgid --locked)
          test "v${package##*[#@]}" = "$GITHUB_REF_NAME"

  # These jobs cannot sign or publish, so neither can a crate's build script.
  tarballs:
    needs: check
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        what: [source, x86_64, aarch64, armv6, armv7, powerpc64le, riscv64gc, s390x]
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false

      - name: Build and check
        env:
          WHAT: ${{ matrix.what }}
        run: |
          if [ "$WHAT" = source ]; then scripts/release source; else tests/release/check "$WHAT"; fi
          rm dist/SHA256SUMS

      - uses: actions/upload-artifact@v7
        with:
          name: dist-${{ matrix.what }}
          path: dist/
          if-no-files-found: error

  draft:
    needs: [check, tarballs]
    if: ${{ !cancelled() && needs.check.result == 'success' }}
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    permissions:
      attestations: write
      contents: write
      id-token: write
    steps:
      - uses: actions/download-artifact@v8
        with:
          pattern: dist-*
          merge-multiple: true

      - name: List the checksums
        run: sha256sum -- *.tar.gz *.cdx.json *.deb *.rpm >SHA256SUMS

      - uses: actions/attest@v4
        with:
          subject-checksums: SHA256SUMS

      # This action has no tag for its major version.
      - uses: sigstore/cosign-installer@v4.1.2

      - name: Sign the checksums
        run: cosign sign-blob --yes --bundle SHA256SUMS.bundle SHA256SUMS

      - name: Draft the release
        env:
          GH_REPO: ${{ github.repository }}
          GH_TOKEN: ${{ github.token }}
        run: |
          gh release view "$GITHUB_REF_NAME" >/dev/null ||
            gh release create "$GITHUB_REF_NAME" --draft --verify-tag --generate-notes
          gh release upload "$GITHUB_REF_NAME" --clobber ./*

  # Pushes one platform of one image, without a tag.
  platforms:
    needs: check
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    permissions:
      contents: read
      packages: write
    strategy:
      fail-fast: false
      matrix:
        target: [binary, proxy, shim-only, minimal, debian]
        platform: [amd64, arm64, arm/v7, ppc64le]
        # minimal and debian hold Debian's programs, and Debian 12's image has only the platforms above.
        include:
          - {target: binary, platform: arm/v6}
          - {target: binary, platform: riscv64}
          - {target: binary, platform: s390x}
          - {target: proxy, platform: arm/v6}
          - {target: proxy, platform: riscv64}
          - {target: proxy, platform: s390x}
          - {target: shim-only, platform: arm/v6}
          - {target: shim-only, platform: riscv64}
          - {target: shim-only, platform: s390x}
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false

      - name: Name the image
        env:
          REGISTRY: ${{ vars.IMAGE_REGISTRY }}
        run: echo "IMAGE=${REGISTRY:?set the repository variable IMAGE_REGISTRY}/${GITHUB_REPOSITORY,,}" >>"$GITHUB_ENV"

      - uses: docker/setup-qemu-action@v4
      - uses: docker/setup-buildx-action@v4
      - uses: docker/login-action@v4
        with:
          registry: ${{ vars.IMAGE_REGISTRY }}
          username: ${{ github.actor }}
          password: ${{ github.token }}

      - uses: docker/build-push-action@v7
        id: build
        with:
          context: .
          target: ${{ matrix.target }}
          platforms: linux/${{ matrix.platform }}
          outputs: type=image,name=${{ env.IMAGE }},push-by-digest=true,name-canonical=true,push=true
          provenance: mode=max
          sbom: true

      - name: Record the digest
        env:
          DIGEST: ${{ steps.build.outputs.digest }}
        run: echo "$IMAGE@$DIGEST" >"$RUNNER_TEMP/${DIGEST#*:}.digest"

      - uses: actions/upload-artifact@v7
        with:
          name: digest-${{ matrix.target }}-${{ strategy.job-index }}
          path: ${{ runner.temp }}/*.digest
          if-no-files-found: error

  # Tags and signs each image, with the platforms that were built.
  images:
    needs: [check, platforms]
    if: ${{ !cancelled() && needs.check.result == 'success' }}
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    permissions:
      artifact-metadata: write
      attestations: write
      contents: read
      id-token: write
      packages: write
    strategy:
      fail-fast: false
      matrix:
        target: [binary, proxy, shim-only, minimal, debian]
    steps:
      - uses: actions/download-artifact@v8
        with:
          pattern: digest-${{ matrix.target }}-*
          merge-multiple: true

      - uses: docker/setup-buildx-action@v4
      - uses: sigstore/cosign-installer@v4.1.2
      - uses: docker/login-action@v4
        with:
          registry: ${{ vars.IMAGE_REGISTRY }}
          username: ${{ github.actor }}
          password: ${{ github.token }}

      - name: Tag and sign the image
        id: tag
        shell: bash
        env:
          TARGET: ${{ matrix.target }}
        run: |
          mapfile -t platforms < <(cat ./*.digest)
          image=${platforms[0]:?no platform was built}
          image=${image%@*}
          tag=$image:${GITHUB_REF_NAME#v}-$TARGET
          docker buildx imagetools create --tag "$tag" "${platforms[@]}"
          digest=$(docker buildx imagetools inspect "$tag" --format '{{json .Manifest}}' | jq -r .digest)
          cosign sign --yes "$image@$digest"
          printf 'image=%s\ndigest=%s\n' "$image" "$digest" >>"$GITHUB_OUTPUT"

      - uses: actions/attest@v4
        with:
          subject-name: ${{ steps.tag.outputs.image }}
          subject-digest: ${{ steps.tag.outputs.digest }}
          push-to-registry: true
