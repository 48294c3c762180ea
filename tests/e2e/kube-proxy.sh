# shellcheck shell=bash
# Real kube-proxy, with the shim as its iptables, carries traffic on the backend that kubelet uses.
. tests/e2e/lib/kubernetes.sh

prepare() { need_kubernetes; }

# cluster_ip_answers BACKEND IMAGE
cluster_ip_answers() {
    local family address
    make_node "$1"
    make_unproxied_service

    start_kube_proxy "$2"
    for family in 4 6; do
        address=$(cluster_ip web $family)
        wait_until 30 answers server client "$address"
        answers server host "$address"
    done
    expect_empty "$OTHER"
}

for backend in legacy nft; do
    for image in writable read-only; do add_case cluster_ip_answers $backend $image; done
done
