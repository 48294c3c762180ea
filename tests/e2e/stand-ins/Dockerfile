# Stand-ins for other projects' images, as they are before a recipe adds the shim.
FROM localhost/iptables-shim-test:plain AS klipper-lb-base
COPY klipper-lb /usr/bin/entry
CMD ["entry"]

FROM localhost/iptables-shim-test:plain AS kind-base
COPY kind /usr/local/bin/entrypoint
ENTRYPOINT ["/usr/local/bin/entrypoint"]

# A case mounts dockerd itself.
FROM localhost/iptables-shim-test:plain AS dind-base
RUN mkdir /usr/local/sbin/.iptables-legacy \
    && for name in iptables ip6tables; do ln -s /usr/sbin/xtables-legacy-multi /usr/local/sbin/.iptables-legacy/$name; done
COPY dind /usr/local/bin/dockerd-entrypoint.sh
ENTRYPOINT ["dockerd-entrypoint.sh"]

FROM localhost/iptables-shim-test:plain AS fail2ban-base
RUN apt-get install --yes --no-install-recommends fail2ban \
    && rm /etc/fail2ban/jail.d/* \
    && mkdir -p /run/fail2ban \
    && touch /var/log/web.log \
    && printf '%s\n' '[web]' enabled=true filter=sshd logpath=/var/log/web.log port=8080 >/etc/fail2ban/jail.local
COPY fail2ban /entrypoint.sh
ENTRYPOINT ["/entrypoint.sh"]
CMD ["fail2ban-server", "-f", "-x", "-v", "start"]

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
