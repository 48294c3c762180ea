# shellcheck shell=bash
# One boot of a guest, in software emulation and with no network device.

readonly BOOT_SECONDS=300
# These shorten a boot. With fixed addresses, qemu translates each program only once.
readonly FAST=(
    norandmaps nokaslr noreplace-smp acpi=off mitigations=off lsm=capability init_on_alloc=0
    cryptomgr.notests no_timer_check
)

# prepare_qemu ARCHITECTURE: qemu is unpacked because installing it can remove other packages.
prepare_qemu() {
    case $1 in
    amd64) unpack_debs qemu-amd64 qemu-system-x86 seabios ;;
    arm64) unpack_debs qemu-arm64 qemu-system-arm ;;
    esac
}

# boot ARCHITECTURE KERNEL INITRAMFS OPTIONS: writes the console to stdout.
boot() {
    local tree=$CACHE/debs/qemu-$1 libraries machine console
    libraries=$tree/usr/lib/$(uname -m)-linux-gnu
    case $1 in
    amd64) console=ttyS0 machine=("$tree/usr/bin/qemu-system-x86_64" -L "$tree/usr/share/seabios") ;;
    arm64) console=ttyAMA0 machine=("$tree/usr/bin/qemu-system-aarch64" -machine virt -cpu cortex-a53) ;;
    esac
    LD_LIBRARY_PATH=$libraries QEMU_MODULE_DIR=$libraries/qemu timeout --foreground --verbose $BOOT_SECONDS \
        "${machine[@]}" -L "$tree/usr/share/qemu" -accel tcg -m 384 -nodefaults -nic none -display none \
        -serial stdio -no-reboot -kernel "$2" -initrd "$3" \
        -append "console=$console quiet panic=-1 ${FAST[*]} $4" </dev/null
}
