/* The least that any wrapper can do: one exec. REAL is the path, given at compile time. */
#include <unistd.h>

int main(int argc, char **argv) {
    (void)argc;
    execv(REAL, argv);
    return 127;
}
