/* Every shape of frame that compilers make. The test steps through traced(), one instruction at a time. */
#define _GNU_SOURCE
#include <alloca.h>
#include <link.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#ifdef __clang__
#define FUNCTION __attribute__((noinline))
#else
#define FUNCTION __attribute__((noipa))
#endif
#define USE(value) __asm__ volatile("" : : "r"(value) : "memory")

#if defined __powerpc64__ && _CALL_ELF == 1
#define CODE(function) (*(unsigned long *)function)
#else
#define CODE(function) ((unsigned long)function)
#endif

/* An ELFv2 call from the same file skips the two instructions that find the TOC. */
#define CALLED(function) (CODE(function) + (_CALL_ELF == 2 ? 8 : 0))
#ifndef _CALL_ELF
#define _CALL_ELF 0
#endif

int in_library(int (*callback)(int), int n);
volatile int seed = 3;

FUNCTION int leaf(int n) { return n * seed + 1; }

FUNCTION int leaf_with_frame(int n) {
    int local[12];
    USE(local);
    for (int i = 0; i < n; i++) local[i] = seed;
    return local[n / 2];
}

FUNCTION int saves_registers(int n) {
    int a = leaf(n), b = leaf(a), c = seed, d = seed, e = seed, f = seed, g = seed, h = seed;
    return leaf(b) + a * b + c * d + e * f + g * h;
}

FUNCTION double saves_floats(double x) {
    double y = x * seed;
    return leaf(1) * y + x;
}

FUNCTION int shrink_wrapped(int n) {
    if (n < 2) return seed;
    return leaf(n) + leaf_with_frame(n);
}

FUNCTION int rarely_frameless(int n) {
    if (__builtin_expect(n < 2, 0)) return seed * 3;
    return leaf(n) + leaf_with_frame(n);
}

FUNCTION int tail_call(int n) { return leaf(n + seed); }
FUNCTION int tail_call_after_frame(int n) { return tail_call(leaf(n) + n); }
FUNCTION int indirect_tail_call(int (*next)(int), int n) { return next(leaf(n) + n); }

FUNCTION int recursive(int n) {
    int result = n ? recursive(n - 1) : leaf(n);
    USE(result);
    return result + n;
}

FUNCTION int with_alloca(int n) {
    char *bytes = alloca(n * 24);
    USE(bytes);
    return leaf(n) + bytes[n];
}

FUNCTION int with_variable_array(int n) {
    int total = 0;
    for (int i = 1; i < n; i++) {
        char bytes[i * 40];
        USE(bytes);
        total += leaf(i);
    }
    return total;
}

FUNCTION int realigned(int n) {
    _Alignas(64) char bytes[64];
    USE(bytes);
    return leaf(n) + bytes[n];
}

/* On x86, gcc reaches the arguments of such a frame through a second pointer. */
FUNCTION int realigned_with_alloca(int n) {
    _Alignas(64) char bytes[64];
    USE(bytes);
    USE(alloca(n * 24));
    return leaf(n) + bytes[n];
}

/* Its frame pointer must outlive the callee's. */
FUNCTION int calls_realigned(int n) {
    USE(alloca(n * 24));
    return realigned_with_alloca(n) + n;
}

FUNCTION int large_frame(int n) {
    char bytes[34000];
    USE(bytes);
    n = leaf(n);
    USE(bytes);
    return n;
}

FUNCTION int variadic(int n, ...) {
    va_list more;
    va_start(more, n);
    n += leaf(va_arg(more, int));
    va_end(more);
    return n;
}

struct wide { long words[6]; };

/* On 32-bit x86 the callee pops the pointer to the result. */
FUNCTION struct wide returns_struct(int n) { return (struct wide){{n, seed}}; }
FUNCTION int takes_struct(int n, struct wide value) { return leaf(value.words[n]) + 1; }
FUNCTION int passes_struct(int n) { return takes_struct(1, returns_struct(n)) + 1; }

FUNCTION int with_switch(int n) {
    switch (n) {
    case 0: return leaf(7) + 2;
    case 1: return seed;
    case 2: return leaf(seed) * 5;
    case 3: return leaf_with_frame(2) - 1;
    case 4: return seed ^ 9;
    case 5: return tail_call(n) + n;
    case 6: return seed * 7;
    }
    return 0;
}

/* The test sends a signal at one of its first instructions. */
FUNCTION int interrupted(int n) { return leaf(n) + n; }
FUNCTION void plain_handler(int number) { USE(leaf(number)); }
FUNCTION void info_handler(int number, siginfo_t *info, void *context) { USE(leaf(number)); }

FUNCTION void last(void) { USE(0); } /* The test stops here. */

FUNCTION __attribute__((noreturn)) void never_returns(int n) {
    USE(leaf(n));
    last();
    _exit(0);
}

/* On one path, what follows the call is not its continuation. */
FUNCTION int may_not_return(int n) {
    char bytes[40];
    USE(bytes);
    if (n > 2) never_returns(n);
    return leaf(n) + bytes[n];
}

FUNCTION void traced(int n) {
    USE(saves_registers(n));
    USE((int)saves_floats(n));
    USE(shrink_wrapped(1) + shrink_wrapped(n) + rarely_frameless(1));
    USE(tail_call_after_frame(n) + indirect_tail_call(leaf, n));
    USE(recursive(2));
    USE(with_alloca(n) + with_variable_array(n));
    USE(realigned(n) + calls_realigned(n) + large_frame(n));
    USE(variadic(n, 1, 2, 3, 4, 5, 6, 7, 8, 9) + passes_struct(n));
    USE(with_switch(n) + with_switch(n + 1));
    USE(in_library(leaf, n) + in_library(tail_call, n)); /* The first of these binds the symbol. */
    USE(interrupted(1) + interrupted(2));
    USE(may_not_return(1) + may_not_return(n));
}

static int print_code(struct dl_phdr_info *file, size_t size, void *program) {
    for (const ElfW(Phdr) *p = file->dlpi_phdr; p < file->dlpi_phdr + file->dlpi_phnum; p++) {
        unsigned long start = file->dlpi_addr + p->p_vaddr;
        if (p->p_type == PT_LOAD && p->p_flags & PF_X)
            printf("%lu %lu %lu %s\n", start, start + p->p_filesz, (unsigned long)p->p_offset,
                   *file->dlpi_name ? file->dlpi_name : (char *)program);
    }
    return 0;
}

int main(int argc, char **argv) {
    sigaction(SIGHUP, &(struct sigaction){.sa_handler = plain_handler}, NULL);
    sigaction(SIGINT, &(struct sigaction){.sa_sigaction = info_handler, .sa_flags = SA_SIGINFO}, NULL);
    printf("%lu %lu %lu ", CALLED(traced), CALLED(interrupted), CODE(last));
    printf("%lu %lu\n", CODE(plain_handler), CODE(info_handler));
    dl_iterate_phdr(print_code, argv[0]);
    puts("");
    fflush(stdout);
    raise(SIGQUIT); /* The debugger takes it. */
    traced(seed);
    return seed;
}
