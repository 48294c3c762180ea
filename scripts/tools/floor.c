/* The least that any wrapper can cost: a static program that only execs REAL. On x86-64 it is built
 * with -nostdlib, and so has no C library to start. */
#ifdef __x86_64__
__asm__(".section .rodata\nreal: .string \"" REAL "\"\n"
        ".text\n.globl _start\n_start:\n"
        "lea real(%rip), %rdi\n"
        "lea 8(%rsp), %rsi\n"        /* argv */
        "mov (%rsp), %rdx\n"
        "lea 8(%rsi,%rdx,8), %rdx\n" /* envp */
        "mov $59, %eax\nsyscall\nud2");
#else
#include <unistd.h>

int main(int argc, char **argv) {
    (void)argc;
    execv(REAL, argv);
    return 127;
}
#endif
