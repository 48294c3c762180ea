# Three targets, for the architecture of the base images:
#   binary    /iptables-shim alone, for COPY --from
#   minimal   the shim and both backends, with no shell
#   debian    Debian with the shim and both backends (the default)
#
#   docker build --target minimal --tag iptables-shim:minimal .
ARG RUST_IMAGE=rust:1-slim-bookworm
ARG DEBIAN_IMAGE=debian:bookworm-slim

FROM ${RUST_IMAGE} AS build
WORKDIR /source
COPY . .
RUN scripts/build && rm -rf target

FROM scratch AS binary
COPY --from=build /source/dist/iptables-shim /iptables-shim
ENTRYPOINT ["/iptables-shim"]

FROM ${DEBIAN_IMAGE} AS backends
RUN apt-get update \
    && apt-get install --yes --no-install-recommends iptables netbase \
    && apt-get clean \
    && rm -rf /var/lib/apt/lists/*

FROM backends AS minimal-root
COPY scripts/minimal-root /usr/local/bin/
RUN minimal-root /minimal
COPY --from=binary /iptables-shim /minimal/usr/sbin/
RUN chroot /minimal /usr/sbin/iptables-shim install

FROM scratch AS minimal
COPY --from=minimal-root /minimal /
ENV PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
CMD ["iptables-shim", "explain"]

FROM backends AS debian
COPY --from=binary /iptables-shim /usr/sbin/
RUN iptables-shim install --alternatives
CMD ["iptables-shim", "explain"]
