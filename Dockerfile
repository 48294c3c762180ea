# Five targets:
#   binary      /iptables-shim alone, for COPY --from
#   proxy       the small shim, which has no subcommands, and its six links; for COPY --from
#   shim-only   the shim and no iptables; it runs the host's, from mounts under /host
#   minimal     the shim and both backends, with no shell
#   debian      Debian with the shim and both backends (the default)
#
#   docker build --target minimal --tag iptables-shim:minimal .
#
# The compiler always runs natively. For another --platform, only minimal and debian need an emulator,
# to run apt-get.
ARG RUST_IMAGE=rust:1-slim-bookworm
ARG DEBIAN_IMAGE=debian:bookworm-slim

FROM --platform=$BUILDPLATFORM ${RUST_IMAGE} AS source
WORKDIR /source
COPY scripts/lib scripts/lib
RUN bash -c '. scripts/lib/common.sh && . scripts/lib/compile.sh && need_auditable'
COPY . .

FROM source AS build
ARG TARGETPLATFORM
RUN scripts/cross-build "$TARGETPLATFORM" full /out/iptables-shim && rm -rf target

FROM source AS build-proxy
ARG TARGETPLATFORM
RUN scripts/cross-build "$TARGETPLATFORM" proxy /out/iptables-shim && rm -rf target \
    && for name in iptables ip6tables; do \
        for link in $name $name-save $name-restore; do ln -s iptables-shim /out/$link || exit; done; \
    done

FROM scratch AS binary
COPY --from=build /out/ /
ENTRYPOINT ["/iptables-shim"]

FROM scratch AS proxy
COPY --from=build-proxy /out/ /

FROM --platform=$BUILDPLATFORM ${DEBIAN_IMAGE} AS shim-only-root
# The host's iptables reads the names of protocols, ports and Ethernet types from the container's /etc.
# /host leads to where `iptables-shim mounts` puts the host's programs, so those mounts serve too.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends netbase \
    && mkdir -p /shim-only/etc /shim-only/run /shim-only/usr/sbin /shim-only/.iptables-shim/host \
    && ln -s .iptables-shim/host /shim-only/host \
    && cp /etc/protocols /etc/services /etc/ethertypes /shim-only/etc/ \
    && for tool in iptables ip6tables arptables ebtables; do \
        for name in $tool $tool-save $tool-restore; do ln -s iptables-shim /shim-only/usr/sbin/$name || exit; done; \
    done

FROM scratch AS shim-only
COPY --from=shim-only-root /shim-only /
COPY --from=binary /iptables-shim /usr/sbin/
ENV PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin \
    IPTABLES_SHIM_PREFER=host \
    IPTABLES_SHIM_HOST_ROOT=/host
CMD ["iptables-shim", "explain"]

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
