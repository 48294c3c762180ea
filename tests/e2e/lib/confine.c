/* confine ROOT PROGRAM ARGUMENT...: runs PROGRAM in ROOT/work with only NET_ADMIN and NET_RAW.
 * setpriv cannot, since chroot must come first and the root has no programs. */
#include <linux/capability.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <unistd.h>

int main(int argc, char **argv) {
    if (argc < 3 || chroot(argv[1]) != 0 || chdir("/work") != 0) {
        perror("confine");
        return 125;
    }
    for (int capability = 0; prctl(PR_CAPBSET_READ, capability) >= 0; capability++)
        if (capability != CAP_NET_ADMIN && capability != CAP_NET_RAW && prctl(PR_CAPBSET_DROP, capability) != 0)
            return 125;
    execv(argv[2], argv + 2);
    perror(argv[2]);
    return 125;
}
