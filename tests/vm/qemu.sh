# shellcheck shell=bash
# One boot of a guest, in software emulation.

readonly BOOT_SECONDS=300
# These shorten a boot. With fixed addresses, qemu translates each program only once.
readonly FAST=(
    norandmaps nokaslr noreplace-smp mitigations=off lsm=capability init_on_alloc=0
    cryptomgr.notests no_timer_check
)

# prepare_qemu ARCHITECTURE: qemu is unpacked because installing it can remove other packages.
prepare_qemu() {
    case $1 in
    amd64) unpack_debs qemu-amd64 qemu-system-x86 seabios ;;
    arm64 | armhf) unpack_debs "qemu-$1" qemu-system-arm ;;
    s390x) unpack_debs qemu-s390x qemu-system-misc ;;
    esac
}

# run_qemu ARCHITECTURE SECONDS KERNEL KERNEL_OPTIONS QEMU_ARGUMENT...: writes the console to stdout.
# The guest has no disk and no network device, unless the arguments add them.
run_qemu() {
    local tree=$CACHE/debs/qemu-$1 libraries machine console
    libraries=$tree/usr/lib/$(uname -m)-linux-gnu
    case $1 in
    amd64) console=ttyS0 machine=("$tree/usr/bin/qemu-system-x86_64" -L "$tree/usr/share/seabios") ;;
    arm64) console=ttyAMA0 machine=("$tree/usr/bin/qemu-system-aarch64" -machine virt -cpu cortex-a53) ;;
    armhf) console=ttyAMA0 machine=("$tree/usr/bin/qemu-system-arm" -machine virt -cpu cortex-a15) ;;
    s390x) console=ttysclp0 machine=("$tree/usr/bin/qemu-system-s390x") ;;
    esac
    LD_LIBRARY_PATH=$libraries QEMU_MODULE_DIR=$libraries/qemu timeout --foreground --verbose "$2" \
        "${machine[@]}" -L "$tree/usr/share/qemu" -accel tcg -nodefaults -nic none -display none \
        -serial stdio -no-reboot -kernel "$3" -append "console=$console quiet panic=-1 ${FAST[*]} $4" \
        "${@:5}" </dev/null
}

# boot ARCHITECTURE KERNEL INITRAMFS KERNEL_OPTIONS: acpi=off saves time, but suits only a short run
# without devices. Such a guest gets no MSI interrupts, and its clock falls behind under load.
boot() { run_qemu "$1" $BOOT_SECONDS "$2" "acpi=off $4" -m 384 -initrd "$3"; }
