# shellcheck shell=bash
# Real etcd and kube-apiserver, for a case that runs in namespaces of its own.

KUBERNETES_VERSION=1.34
KUBERNETES_PREFIX=$CACHE/kubernetes-$KUBERNETES_VERSION
PATH=$PATH:$KUBERNETES_PREFIX/bin

# need_kubernetes_programs PROGRAM...: takes them from PATH, or else from conda-forge.
need_kubernetes_programs() {
    need openssl:openssl curl:curl
    locked kubernetes install_kubernetes "$@"
    hash "$@" || die "$KUBERNETES_PREFIX lacks one of $*"
}

install_kubernetes() {
    hash "$@" 2>/dev/null && return
    rm -rf "$KUBERNETES_PREFIX"
    conda_install "$KUBERNETES_PREFIX" etcd kubernetes-{server,node,client}=$KUBERNETES_VERSION ||
        die "put $* on PATH, or install micromamba to have them fetched"
}

# start_api_server ADDRESS FLAG...: starts etcd and kube-apiserver, and sets KUBECONFIG. That file is
# complete in itself, so a container or a guest needs no other.
start_api_server() {
    local directory=$WORK/cluster token
    mkdir "$directory"
    token=$(openssl rand -hex 16)
    echo "$token,admin,admin,system:masters" >"$directory/tokens"
    openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=cluster -addext "subjectAltName=IP:$1" \
        -keyout "$directory/key" -out "$directory/certificate" 2>"$directory/openssl-output"
    export KUBECONFIG=$directory/kubeconfig KUBECACHEDIR=$directory/cache
    cat >"$KUBECONFIG" <<END
apiVersion: v1
kind: Config
current-context: test
contexts: [{name: test, context: {cluster: test, user: admin}}]
users: [{name: admin, user: {token: "$token"}}]
clusters:
- name: test
  cluster:
    server: https://$1:6443
    certificate-authority-data: $(base64 -w 0 "$directory/certificate")
END

    start_daemon etcd etcd --data-dir="$directory/etcd"
    wait_until 60 curl --fail --silent --show-error --noproxy '*' http://127.0.0.1:2379/health
    start_daemon kube-apiserver kube-apiserver --etcd-servers=http://127.0.0.1:2379 \
        --bind-address="$1" --endpoint-reconciler-type=none \
        --tls-cert-file="$directory/certificate" --tls-private-key-file="$directory/key" \
        --token-auth-file="$directory/tokens" --service-account-issuer="https://$1:6443" \
        --service-account-key-file="$directory/key" --service-account-signing-key-file="$directory/key" \
        --allow-privileged "${@:2}"
    wait_until 120 curl --fail --silent --show-error --noproxy '*' --cacert "$directory/certificate" \
        --oauth2-bearer "$token" "https://$1:6443/readyz"
    wait_until 60 kubectl get namespace default
}
