# shellcheck shell=bash
# Mounts that keep a case's changes away from the machine.

SYSTEM_DIRECTORIES=(/usr /etc /var)

# Sends every later change of the system directories to $WORK.
overlay_system() {
    local directory layer
    in_sandbox
    for directory in "${SYSTEM_DIRECTORIES[@]}"; do
        layer=$(mktemp -d -p "$WORK" layer.XXXXXX)
        mkdir "$layer"/{upper,work}
        mount -t overlay -o "lowerdir=$directory,upperdir=$layer/upper,workdir=$layer/work" overlay "$directory"
    done
}

# read_only MOUNT...: in this mount namespace alone.
read_only() {
    local target
    for target; do mount -o remount,bind,ro "$target"; done
}

# Leaves only this network namespace's sysctls writable, and shows its own devices in /sys.
protect_kernel() {
    local mounts
    in_sandbox
    mount --bind /proc/sys /proc/sys
    mount --bind /proc/sys/net /proc/sys/net
    mkdir "$WORK/sys"
    mount -t sysfs sysfs "$WORK/sys"
    mount --rbind /sys/fs/cgroup "$WORK/sys/fs/cgroup"
    umount --lazy /sys
    mount --move "$WORK/sys" /sys
    mapfile -t mounts < <(findmnt --submounts --list --noheadings --output TARGET /sys)
    read_only /proc/sys "${mounts[@]}"
}

# crun refuses a mix of cgroup versions, even with cgroups disabled.
show_one_cgroup_version() {
    local unified
    unified=$(findmnt --first-only --noheadings --types cgroup2 --output TARGET) || return 0
    [ "$unified" = /sys/fs/cgroup ] || mount --bind "$unified" /sys/fs/cgroup
}
