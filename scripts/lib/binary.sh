# shellcheck shell=bash
# What a release binary must be.

# In bytes, on x86-64 with musl.
declare -A SIZE_LIMITS=([full]=1800000 [proxy]=650000)

# check_binary FILE TARGET full|proxy: it is static and, on x86-64, position-independent and small enough.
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
    [ "$size" -le "${SIZE_LIMITS[$3]}" ] || die "$1 has $size bytes, over its limit of ${SIZE_LIMITS[$3]}"
}
