# shellcheck shell=bash
# The licence notices of everything that is linked into a binary.

# copy_notices TARGET DIRECTORY: makes DIRECTORY, with a directory of notices for each part.
copy_notices() {
    copy_crate_notices "$1" "$2"
    copy_first "$2/rust-std" "$(rustc --print sysroot)"/share/doc/{rust,rustc}/COPYRIGHT-library.html \
        /usr/share/doc/rustc{-web,}/copyright
    if [[ $1 == *-musl* ]]; then
        # rustup ships musl without its notice.
        [ -e /usr/share/licenses/musl/COPYRIGHT ] || need /usr/share/doc/musl/copyright:musl
        copy_first "$2/musl" /usr/share/licenses/musl/COPYRIGHT /usr/share/doc/musl/copyright
    else
        copy_first "$2/glibc" /usr/share/doc/libc6/copyright /usr/share/licenses/glibc/LICENSES
        copy_first "$2/glibc" /usr/share/common-licenses/LGPL-2.1 /usr/share/licenses/glibc/COPYING.LIB
    fi
}

# copy_crate_notices TARGET DIRECTORY. Procedural macros run in the compiler, so they are left out.
copy_crate_notices() {
    local linked sources name version source files
    need jq:jq
    linked=$(cargo tree --locked --target "$1" --edges normal,no-proc-macro --prefix none | cut -d ' ' -f 1,2)
    sources=$(cargo metadata --locked --format-version 1 --filter-platform "$1" |
        jq -r '.packages[] | select(.source) | "\(.name) \(.version) \(.manifest_path | rtrimstr("/Cargo.toml"))"')
    while read -r name version source; do
        grep -qxF "$name v$version" <<<"$linked" || continue
        mapfile -t files < <(find "$source" -maxdepth 1 -type f -regextype posix-extended \
            -iregex '.*/((un)?licen[cs]e|copying|copyright|notice)[^/]*')
        [ ${#files[@]} -gt 0 ] || die "the crate $name has no licence file in $source"
        install -D -m 644 -t "$2/$name-$version" "${files[@]}"
    done <<<"$sources"
}

# copy_first DIRECTORY FILE...: copies the first FILE that exists.
copy_first() {
    local file
    for file in "${@:2}"; do
        [ -e "$file" ] || continue
        install -D -m 644 -t "$1" "$file"
        return
    done
    die "no licence notice for ${1##*/}; none of these exists: ${*:2}"
}
