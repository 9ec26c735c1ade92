/* Samples itself twice through the capture stub, at the end of a known chain of calls: directly, and then
 * from a signal handler. It has no C library. support/captured.py reads what it writes to stdout. */
#include "capture.h"
#include "system.h"

#define CALLED __attribute__((noipa, used)) static

static uintptr_t stack_end;
static int *volatile nowhere;
static struct {
    uint64_t mask;
    unsigned char trampoline_code[16];
    uintptr_t trampoline, size, registers[PYUNWIND_MAX_REGISTERS];
    unsigned char stack[8192];
} sample;

CALLED void take_sample(void)
{
    sample.mask = pyunwind_register_mask;
    sample.size = pyunwind_capture(sample.registers, sample.stack, sizeof sample.stack, &stack_end, 1);
    system_call(__NR_write, 1, (long)&sample, sample.stack + sample.size - (unsigned char *)&sample, 0);
}

/* The handler may return into code that is in no file, so that code goes into the sample. */
CALLED void on_signal(void)
{
    sample.trampoline = (uintptr_t)__builtin_return_address(0);
#ifdef __arm__
    sample.trampoline &= ~1; /* the Thumb bit */
#endif
    for (unsigned i = 0; i < sizeof sample.trampoline_code; i++)
        sample.trampoline_code[i] = ((const volatile unsigned char *)sample.trampoline)[i];
    take_sample();
    system_call(__NR_exit, 0, 0, 0, 0);
}

/* A leaf: where there is a link register, only the signal frame has its return address. */
CALLED void interrupted(void)
{
    *nowhere = 0;
}

CALLED void with_alloca(void (*last)(void), unsigned size)
{
    volatile char *buffer = __builtin_alloca(size);
    buffer[0] = 0;
    last();
}

CALLED void recurse(void (*last)(void), int depth)
{
    if (depth)
        recurse(last, depth - 1);
    else
        with_alloca(last, 40);
}

CALLED void realigned(void (*last)(void))
{
    volatile char buffer[64] __attribute__((aligned(64)));
    buffer[0] = 2;
    recurse(last, buffer[0]);
}

#ifdef __x86_64__
__attribute__((force_align_arg_pointer)) /* The kernel pushes no return address. */
#endif
void _start(void)
{
    /* A little past this frame, into the auxiliary vector, but short of the strings above that. */
    stack_end = (uintptr_t)__builtin_dwarf_cfa() + 32;
    handle_signal(SIGSEGV, on_signal);
    realigned(take_sample);
    realigned(interrupted);
}
