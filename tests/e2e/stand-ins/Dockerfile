# Stand-ins for other projects' images, as they are before a recipe adds the shim.
FROM localhost/iptables-shim-test:plain AS klipper-lb-base
COPY klipper-lb /usr/bin/entry
CMD ["entry"]

# iptables-wrappers before v3, after a build step has called iptables.
FROM localhost/iptables-shim-test:plain AS wrapper-base
COPY wrapper /usr/sbin/iptables-wrapper
RUN for name in iptables ip6tables; do \
        update-alternatives --install /usr/sbin/$name $name /usr/sbin/iptables-wrapper 100 \
            --slave /usr/sbin/$name-save $name-save /usr/sbin/iptables-wrapper \
            --slave /usr/sbin/$name-restore $name-restore /usr/sbin/iptables-wrapper || exit; \
    done \
    && iptables --version

FROM localhost/iptables-shim-test:plain AS distroless-base
RUN rm /bin/sh /bin/dash /bin/bash
