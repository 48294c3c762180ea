name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  ci:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false

      - name: Load the kernel modules that the tests need
        run: sudo modprobe -a ip_tables ip6_tables nf_tables nft_compat br_netfilter overlay tun

      # Ubuntu 24.04 forbids them, and the tests of callers other than root make some.
      - name: Allow unprivileged user namespaces
        run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0

      - name: Install the programs that Debian lacks
        run: >
          "$CONDA/bin/conda" create --yes --quiet --prefix "$RUNNER_TEMP/tools"
          --override-channels --channel conda-forge
          actionlint=1.7 cargo-deny=0.19 etcd kubernetes-{server,node,client}=1.34

      # The scripts take their packages and kernels from Debian's apt sources. The tests make namespaces
      # and overlays, so the container is privileged and their files are on the runner's own disk.
      - name: Run .ci/run on Debian
        run: |
          mkdir -m 1777 "$RUNNER_TEMP/tmp"
          docker run --rm --privileged --workdir /source \
            --volume "$PWD:/source" --volume "$RUNNER_TEMP/tools:/tools:ro" \
            --volume "$RUNNER_TEMP/cache:/root/.cache" --volume "$RUNNER_TEMP/tmp:/tmp" \
            rust:1-bookworm sh -ec '
              git config --global --add safe.directory "*"
              rustup component add clippy rustfmt
              PATH=$PATH:/tools/bin .ci/run'
