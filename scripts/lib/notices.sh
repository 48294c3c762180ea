# shellcheck shell=bash
# What is linked into a binary: each part's licence notices, and an SBOM.

# linked_crates TARGET full|proxy: cargo's metadata for each crate, as a JSON array. Procedural macros
# run in the compiler, so they are left out.
linked_crates() {
    local linked options=()
    [ "$2" = full ] || options=(--no-default-features)
    linked=$(cargo tree --locked --target "$1" "${options[@]}" --edges normal,no-proc-macro --prefix none) || return
    cargo metadata --locked --format-version 1 --filter-platform "$1" |
        jq --arg linked "$(cut -d ' ' -f 1,2 <<<"$linked")" \
            '[.packages[] | select(.source and ("\(.name) v\(.version)" | IN($linked | split("\n")[])))]'
}

# copy_notices TARGET CRATES DIRECTORY: makes DIRECTORY, with a directory of notices for each part.
copy_notices() {
    local name source files
    while read -r name source; do
        mapfile -t files < <(find "${source%/*}" -maxdepth 1 -type f -regextype posix-extended \
            -iregex '.*/((un)?licen[cs]e|copying|copyright|notice)[^/]*')
        [ ${#files[@]} -gt 0 ] || die "the crate $name has no licence file in ${source%/*}"
        install -D -m 644 -t "$3/$name" "${files[@]}"
    done < <(jq -r '.[] | "\(.name)-\(.version) \(.manifest_path)"' <<<"$2")

    copy_first "$3/rust-std" "$(rustc --print sysroot)"/share/doc/{rust,rustc}/COPYRIGHT-library.html \
        /usr/share/doc/rustc{-web,}/copyright
    if [[ $1 == *-musl* ]]; then
        # rustup ships musl without its notice.
        [ -e /usr/share/licenses/musl/COPYRIGHT ] || need /usr/share/doc/musl/copyright:musl
        copy_first "$3/musl" /usr/share/licenses/musl/COPYRIGHT /usr/share/doc/musl/copyright
    else
        copy_first "$3/glibc" /usr/share/doc/libc6/copyright /usr/share/licenses/glibc/LICENSES
        copy_first "$3/glibc" /usr/share/common-licenses/LGPL-2.1 /usr/share/licenses/glibc/COPYING.LIB
    fi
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

# print_sbom TARGET CRATES BINARY VERSION: CycloneDX, with no time or serial number, so that it is reproducible.
print_sbom() {
    jq --arg target "$1" --arg version "$4" --arg digest "$(sha256sum <"$3" | cut -d ' ' -f 1)" \
        --arg rust "$(rustc -vV | sed -n 's/^release: //p')" '
        def library($licence): . + {type: "library", licenses: [{expression: ($licence | gsub("/"; " OR "))}]};
        {
            bomFormat: "CycloneDX", specVersion: "1.5", version: 1,
            metadata: {component: {
                type: "application", name: "iptables-shim", version: $version,
                hashes: [{alg: "SHA-256", content: $digest}],
                properties: [{name: "cdx:rustc:sbom:target:triple", value: $target}]
            }},
            components: [
                (.[] | .license as $licence | {name, version, purl: "pkg:cargo/\(.name)@\(.version | @uri)"} | library($licence)),
                ({name: "rust-std", version: $rust} | library("MIT OR Apache-2.0")),
                if $target | contains("-musl") then
                    ({name: "musl"} | library("MIT")), ({name: "libunwind"} | library("Apache-2.0 WITH LLVM-exception"))
                else {name: "glibc"} | library("LGPL-2.1-or-later") end
            ]
        }' <<<"$2"
}
