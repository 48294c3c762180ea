# Stands in for the official Rust image, once a toolchain is mounted at /rust.
ARG DEBIAN_IMAGE
FROM ${DEBIAN_IMAGE}
RUN apt-get update \
    && apt-get install --yes --no-install-recommends gcc libc6-dev \
    && apt-get clean \
    && rm -rf /var/lib/apt/lists/*
ENV PATH=/rust/bin:$PATH
# Optimising would take most of the time, and tests/release/check covers it.
ENV CARGO_PROFILE_RELEASE_OPT_LEVEL=0 CARGO_PROFILE_RELEASE_LTO=off CARGO_PROFILE_RELEASE_CODEGEN_UNITS=16
COPY cargo-auditable /usr/local/bin/
# The machine's own trust, for a network that reaches the crates through a proxy.
COPY ca-certificates.crt /etc/ssl/certs/
