# Stands in for the official Rust image.
ARG DEBIAN_IMAGE
FROM ${DEBIAN_IMAGE}
RUN apt-get update \
    && apt-get install --yes --no-install-recommends cargo-web \
    && apt-get clean \
    && rm -rf /var/lib/apt/lists/*
# The machine's own trust, for a network that reaches the crates through a proxy.
COPY ca-certificates.crt /etc/ssl/certs/
