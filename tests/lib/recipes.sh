# shellcheck shell=bash
# The recipes of docs/adopt.md, taken from the page itself. Paths are relative to the project's root.

K3S_DROP_IN=/etc/systemd/system/k3s.service.d/iptables-shim.conf

# recipe HEADING LANGUAGE [PAGE]: the first code block of that language in that section.
recipe() {
    local page=${3:-docs/adopt.md}
    awk -v heading="$1" -v fence='```'"$2" '
        inside && /^```$/ { exit }
        inside { print; found = 1; next }
        sub(/^#+ /, "") { wanted = ($0 == heading) }
        wanted && $0 == fence { inside = 1 }
        END { exit !found }' "$page" || { echo "$page has no $2 block under the heading $1" >&2 && exit 1; }
}

# install_k3s DETECTED: the k3s stand-in, whose own detect script chooses the backend DETECTED.
install_k3s() {
    install -D -t /opt/k3s /usr/sbin/xtables-{legacy,nft}-multi
    echo 1 >/opt/k3s/version
    echo "$1" >/opt/k3s/detected
    install tests/e2e/stand-ins/k3s /usr/local/bin/
    mkdir -p "${K3S_DROP_IN%/*}" /etc/rancher/k3s
    : >$K3S_DROP_IN
}

# Leaves the host no iptables. The tests still reach the real binaries, and the service does not.
remove_hosts_iptables() {
    rm /usr/sbin/*tables*
    PATH=$PATH:/opt/k3s
    hash -r
}

# apply_k3s_recipe SHIM
apply_k3s_recipe() {
    install -D "$1" /opt/iptables-shim/iptables-shim
    recipe k3s ini >$K3S_DROP_IN
}

# k3s_service [--data-dir DIR] -- COMMAND...: starts the service, which runs COMMAND.
k3s_service() { tests/e2e/stand-ins/systemd $K3S_DROP_IN k3s server "$@"; }
