# shellcheck shell=bash
# A cluster of one node. kubelet changes cgroups and sysctls, so it runs in a guest. The control plane
# runs at full speed outside, in the case's own network namespace, which is also the node's client.
. tests/lib/control-plane.sh
. tests/vm/qemu.sh

readonly OUTSIDE=192.0.2.1 NODE=192.0.2.2 REQUEST_PORT=2000 SERVICES=10.96.0.0/16
# The limit on each wait. Only a failing case spends it.
readonly PATIENCE=300
export POLL_SECONDS=1 no_proxy='*' NO_PROXY='*'

# Boots the guest, on a copy-on-write view of the disk, and starts the control plane beside it.
boot_node() {
    # NVMe and ext4 are built into Debian's cloud kernel, so it needs no initramfs.
    local options="root=/dev/nvme0n1 rootwait rw init=/tests/node/guest/init"
    ip tuntap add tap0 mode tap
    ip address add $OUTSIDE/24 dev tap0
    ip link set tap0 up
    # There is no route to the pods, so a pod is answered only if the node masquerades it.
    ip route add $SERVICES via $NODE
    start_daemon outside socat TCP-LISTEN:80,fork,reuseaddr "EXEC:echo outside"

    TMPDIR=$WORK start_daemon console run_qemu amd64 "$TIME_LIMIT" "$NODE_KERNEL" \
        "$options node_address=$NODE outside_address=$OUTSIDE request_port=$REQUEST_PORT" -m 2048 \
        -drive "id=disk,if=none,format=raw,snapshot=on,file=$NODE_DISK" -device nvme,drive=disk,serial=disk \
        -netdev tap,id=link,ifname=tap0,script=no,downscript=no -device virtio-net-pci,netdev=link,romfile=

    start_api_server $OUTSIDE --advertise-address=$OUTSIDE --service-cluster-ip-range=$SERVICES \
        --kubelet-preferred-address-types=InternalIP --endpoint-reconciler-type=lease
    # A case may pause kubelet, which must not cost the node its pods.
    start_daemon kube-controller-manager kube-controller-manager --kubeconfig="$KUBECONFIG" --leader-elect=false \
        --secure-port=0 --node-monitor-grace-period=1h --flex-volume-plugin-dir="$WORK/flex-volumes"
    start_daemon kube-scheduler kube-scheduler --kubeconfig="$KUBECONFIG" --leader-elect=false --secure-port=0
    wait_until $PATIENCE on_node true
}

join_node() {
    on_node start_containerd
    on_node start_kubelet "$(<"$KUBECONFIG")"
    wait_until $PATIENCE kubectl get serviceaccount default
    wait_until $PATIENCE kubectl wait --for=condition=Ready --timeout=10s node/node
}

# on_node COMMAND...: runs a program, or a function of guest/host.sh, as root on the node. Both of its
# output streams arrive on stdout.
on_node() {
    local reply output
    reply=$(socat -t $PATIENCE - TCP:$NODE:$REQUEST_PORT,connect-timeout=20,shut-none <<<"${*@Q}") || return 1
    output=${reply%$'\n'*}
    [ -z "$output" ] || printf '%s\n' "${output%$'\n'}"
    [ "${reply##*$'\n'}" = 0 ] && return 0
    say "on the node, $1 ended with status ${reply##*$'\n'}"
    return 1
}

# start_pods NAME...: creates those of tests/node/pods, and waits until they run.
start_pods() {
    local name
    for name; do kubectl apply --validate=false -f "tests/node/pods/$name.yaml"; done
    for name; do wait_until $PATIENCE pod_is Ready "$name"; done
}

# pod_is Ready|Ready=false KUBECTL_ARGUMENT...: of the pods that the arguments select.
pod_is() { kubectl wait --for="condition=$1" --timeout=10s pod "${@:2}"; }

# recreate_pods NAME...
recreate_pods() {
    kubectl delete pod --timeout=${PATIENCE}s "$@"
    start_pods "$@"
}

# pod_address NAME
pod_address() { kubectl get pod "$1" --output 'jsonpath={.status.podIP}'; }

# in_pod NAME COMMAND...
in_pod() { kubectl exec "$1" -- "${@:2}"; }

# fetch ADDRESS:PORT: what a client outside the node gets.
fetch() { curl --fail --silent --show-error --max-time 5 "http://$1/"; }

# reaches_web ADDRESS:PORT: the pod `web` answers a client outside the node.
reaches_web() { [ "$(fetch "$1")" = web ]; }

# reaches_outside POD: the pod's connection to a server outside the node is answered.
reaches_outside() { [ "$(in_pod "$1" nc -w 5 $OUTSIDE 80)" = outside ]; }

# connects POD ADDRESS:PORT: the pod can open a TCP connection.
connects() { in_pod "$1" nc -w 3 "${2%:*}" "${2#*:}" -e true; }

# The case runner calls this when a case has failed.
log_rules() {
    local backend
    {
        kubectl get events --all-namespaces --sort-by=.lastTimestamp
        kubectl get pods --all-namespaces
    } &>"$LOGS/pods.log" || true
    on_node true &>/dev/null || return 0
    for backend in legacy nft; do on_node rules_in $backend >"$LOGS/rules-$backend.log" || true; done
    on_node sh -c 'ip address; ip route show table all' >"$LOGS/network.log" || true
    on_node cat /var/log/kubelet.log >"$LOGS/kubelet.log" || true
    on_node cat /var/log/containerd.log >"$LOGS/containerd.log" || true
    on_node sh -c 'tail -v -n 100 /var/log/pods/*/*/*.log' >"$LOGS/containers.log" || true
}
