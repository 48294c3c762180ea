# A later layer, in which apt upgrades iptables. The newer package is Debian's own with a higher version,
# and with a line at the end of each multi binary that tells it from the older.
ARG BASE
FROM ${BASE}
RUN cd /tmp \
    && apt-get download iptables \
    && dpkg-deb --raw-extract iptables_*.deb package \
    && sed -i '/^Version:/s/$/+upgraded/' package/DEBIAN/control \
    && for binary in package/usr/sbin/xtables-*-multi; do echo upgraded >>"$binary"; done \
    && dpkg-deb --build package newer.deb \
    && apt-get install --yes --no-install-recommends ./newer.deb
