# shellcheck shell=bash
# Packages of any Debian suite and architecture, from the machine's own mirrors. The machine's apt
# and dpkg learn nothing of them.

# debian_mirrors: prints "LABEL URI" for each of the machine's sources that Debian publishes.
debian_mirrors() {
    # shellcheck disable=SC2016 # These are apt's fields.
    apt-get indextargets --format '$(LABEL) $(REPO_URI)' 'Origin: Debian' 'Identifier: Packages' | sort -u
}

# sources_for SUITE ARCHITECTURE
sources_for() {
    local label uri options="[arch=$2 target=Packages signed-by=/usr/share/keyrings/debian-archive-keyring.gpg]"
    [ -n "$(debian_mirrors)" ] || locked apt update_package_lists
    debian_mirrors | while read -r label uri; do
        case $label in
        Debian) echo "deb $options $uri $1 main" ;;
        Debian-Security) echo "deb $options $uri $1-security main" ;;
        esac
    done
}

# private_apt SUITE ARCHITECTURE PROGRAM ARGUMENT...: runs apt-get or apt-cache as on a system of that
# suite with nothing installed. The package lists are fetched once a run.
private_apt() {
    local state=$WORK/apt-$1-$2
    local options=(
        -o Dir::Etc::SourceList="$state/sources.list" -o Dir::Etc::SourceParts=/dev/null
        -o Dir::State="$state" -o Dir::State::status=/dev/null -o Dir::Cache="$state"
        -o APT::Architecture="$2" -o APT::Architectures="$2" -o APT::Default-Release=
        -o APT::Sandbox::User=root -o Debug::NoLocking=true
    )
    if [ ! -d "$state" ]; then
        mkdir -p "$state"/{lists,archives}/partial
        sources_for "$1" "$2" >"$state/sources.list"
        # One unreachable source must not stop a download from the others.
        apt-get "${options[@]}" update -qq >&2 || true
    fi
    "$3" "${options[@]}" "${@:4}"
}

# fetch_kernel SUITE ARCHITECTURE METAPACKAGE DIRECTORY: unpacks the kernel that METAPACKAGE stands for.
fetch_kernel() {
    local package
    package=$(private_apt "$1" "$2" apt-cache depends "$3" | sed -n 's/^ *Depends: \(linux-image-\)/\1/p') &&
        [ -n "$package" ] && mkdir -p "$4" &&
        (cd "$4" && private_apt "$1" "$2" apt-get download -qq "$package" && dpkg-deb -x ./*.deb .)
}

# fetch_packages SUITE ARCHITECTURE DIRECTORY PACKAGE...: unpacks the packages and all that they depend on.
fetch_packages() {
    local deb
    mkdir -p "$3/partial"
    private_apt "$1" "$2" apt-get install -qq --download-only --no-install-recommends \
        -o Dir::Cache::archives="$3" "${@:4}" >&2 || return
    for deb in "$3"/*.deb; do dpkg-deb -x "$deb" "$3" || return; done
}
