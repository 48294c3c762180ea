# Four targets, for the architecture of the base images:
#   binary      /iptables-shim alone, for COPY --from
#   shim-only   the shim and no iptables; it runs the host's, from a mount of the host's root
#   minimal     the shim and both backends, with no shell
#   debian      Debian with the shim and both backends (the default)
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

FROM backends AS shim-only-root
COPY --from=binary /iptables-shim /shim-only/usr/sbin/
# The host's iptables reads the names of protocols, ports and Ethernet types from the container's /etc.
RUN mkdir /shim-only/etc /shim-only/run \
    && cp /etc/protocols /etc/services /etc/ethertypes /shim-only/etc/ \
    && for tool in iptables ip6tables arptables ebtables; do \
        for name in $tool $tool-save $tool-restore; do ln -s iptables-shim /shim-only/usr/sbin/$name || exit; done; \
    done

FROM scratch AS shim-only
COPY --from=shim-only-root /shim-only /
ENV PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin \
    IPTABLES_SHIM_PREFER=host \
    IPTABLES_SHIM_HOST_ROOT=/host
CMD ["iptables-shim", "explain"]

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
