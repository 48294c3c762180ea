# The images of a user who adopts the shim.
ARG DEBIAN_IMAGE

FROM ${DEBIAN_IMAGE} AS plain
RUN apt-get update && apt-get install --yes --no-install-recommends iptables libcap2-bin

FROM plain AS adopted
COPY --from=localhost/iptables-shim-test:binary /iptables-shim /usr/sbin/
RUN iptables-shim install

FROM plain AS adopted-proxy
COPY --from=localhost/iptables-shim-test:proxy / /usr/sbin/

# Docker and Kubernetes give a non-root user an added capability only through a file that carries it.
# The shim's come last, since a build has no CAP_NET_ADMIN and could not run it with them.
FROM plain AS file-capabilities
COPY --from=localhost/iptables-shim-test:binary /iptables-shim /usr/sbin/
RUN for program in xtables-legacy-multi xtables-nft-multi; do \
        setcap cap_net_admin,cap_net_raw+ep /usr/sbin/$program || exit; \
    done
RUN iptables-shim install && setcap cap_net_admin,cap_net_raw+ep /usr/sbin/iptables-shim
