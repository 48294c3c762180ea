# shellcheck shell=bash
# What a release binary must be.

# The small build stays under this many bytes, on x86-64 with musl.
readonly PROXY_SIZE_LIMIT=700000

# check_binary FILE TARGET full|proxy: it is static and, on x86-64, position-independent. There the
# small build is within its limit too.
check_binary() {
    local headers size
    headers=$(LC_ALL=C readelf --file-header --program-headers --dynamic "$1")
    [[ $headers == *LOAD* && $headers != *INTERP* && $headers != *NEEDED* ]] || die "$1 is not static"
    if [ "$2" != x86_64-unknown-linux-musl ]; then
        say "NOT CHECKED: the size limit and PIE, which hold for x86-64 with musl. This build is for $2."
        return
    fi
    [[ $headers =~ Type:\ +DYN ]] || die "$1 is not position-independent"
    size=$(stat -c %s "$1")
    [[ $3 == full || $size -lt $PROXY_SIZE_LIMIT ]] || die "$1 has $size bytes, and must stay under $PROXY_SIZE_LIMIT"
}
