# shellcheck shell=bash
# The deb and the rpm are installed, upgraded and removed by the real dpkg and rpm, on a throwaway host.
. scripts/lib/packages.sh
. tests/e2e/lib/host.sh

DOCKER_FILE=/etc/docker/daemon.json
WRAPPER=/etc/iptables-shim/runtimes/docker-gpu-crun/iptables-shim-crun

prepare() {
    need_packagers
    need crun:crun
}

# Packages of $SHIM in two versions. One man page and empty completions stand in for the manual.
make_two_versions() {
    local version tree=$WORK/tree
    mkdir -p "$tree"/{man1,completions,licenses}
    cp "$SHIM" "$tree/iptables-shim"
    touch "$tree"/{man1/iptables-shim.1,licenses/notice,completions/{iptables-shim.{bash,fish},_iptables-shim}}
    for version in 1.0.0-rc.1 1.0.0; do
        # Compressing a debug build takes long.
        DPKG_DEB_COMPRESSOR_LEVEL=0 SOURCE_DATE_EPOCH=1 make_packages "$(uname -m)" $version "$tree" "$WORK/$version"
    done
}

# The host's own /bin/sh and coreutils are not in rpm's database.
rpm() { command rpm --dbpath "$WORK/rpmdb" --nodeps "$@"; }
install_deb() { dpkg --no-triggers --refuse-downgrade --install "$WORK/$1.deb"; }
install_rpm() { rpm --upgrade --force-debian "$WORK/$1.rpm"; }
remove_deb() { dpkg --no-triggers --remove iptables-shim; }
remove_rpm() { rpm --erase --force-debian iptables-shim; }

firewall_and_engines() { find /usr/sbin/ip*tables{,-save,-restore} /etc -printf '%p %l %s\n' | sort; }

a_purge_keeps_only_what_is_named() {
    mkdir -p /etc/containerd
    echo 'BinaryName = "/usr/sbin/iptables-shim-crun"' >/etc/containerd/by-hand.toml
    echo '{"runtimes": {"iptables-shim-runc": {"path": "/etc/iptables-shim/runtimes/docker-runc/iptables-shim-runc"}}}' >$DOCKER_FILE
    dpkg --no-triggers --purge iptables-shim
    expect_equal "what a purge leaves" /usr/sbin/iptables-shim-crun "$(echo /usr/sbin/iptables-shim*)"
}

# is_installed_upgraded_and_removed deb|rpm
is_installed_upgraded_and_removed() {
    local before version
    make_host nft
    make_two_versions
    mkdir -p /etc/docker
    ln -s crun /usr/bin/gpu-crun
    echo '{"default-runtime": "crun", "runtimes": {"crun": {"path": "/usr/bin/gpu-crun"}}}' >$DOCKER_FILE
    cp $DOCKER_FILE "$WORK/docker.json"
    before=$(firewall_and_engines)
    version=$(crun --version)

    "install_$1" 1.0.0-rc.1
    expect_equal "the host's iptables and /etc" "$before" "$(firewall_and_engines)"
    grep -q '^f /run/xtables.lock 0600' /usr/lib/tmpfiles.d/iptables-shim.conf
    expect_equal "the package's wrapper" "$version" "$(iptables-shim-crun --version)"

    iptables-shim runtime enable docker --config $DOCKER_FILE
    iptables-shim install
    "install_$1" 1.0.0
    expect_contains "after the upgrade" enabled "$(iptables-shim runtime status docker)"
    expect_equal "iptables after the upgrade" /usr/sbin/iptables-shim "$(readlink -f /usr/sbin/iptables)"

    "remove_$1"
    cmp $DOCKER_FILE "$WORK/docker.json"
    expect_equal "what stays" "/usr/sbin/iptables-shim-crun /usr/sbin/iptables-shim-runc" "$(echo /usr/sbin/iptables-shim*)"
    expect_equal "the wrapper of enable's" "$version" "$($WRAPPER --version)"
    expect_equal "the wrapper that was named by hand" "$version" "$(/usr/sbin/iptables-shim-crun --version)"
    expect_contains "the host's iptables" nf_tables "$(iptables --version)"
    [ "$1" != deb ] || a_purge_keeps_only_what_is_named

    "install_$1" 1.0.0
    expect_equal "after a new installation" iptables-shim "$(readlink /usr/sbin/iptables-shim-crun)"
}

add_case is_installed_upgraded_and_removed deb
add_case is_installed_upgraded_and_removed rpm
