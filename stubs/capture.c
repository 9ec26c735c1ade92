#include "capture.h"

/* One per architecture, in assembly; returns sp. The pc and sp that it stores are those after its return. */
__attribute__((visibility("hidden"))) uintptr_t pyunwind_store_registers(uintptr_t *registers);

size_t pyunwind_capture(uintptr_t *registers, unsigned char *stack, size_t limit,
                        const uintptr_t *mapping_ends, size_t mapping_count)
{
    uintptr_t sp = pyunwind_store_registers(registers);
    size_t mapping = 0, size = 0;

    while (mapping < mapping_count && mapping_ends[mapping] <= sp)
        mapping++;
    if (mapping == mapping_count)
        return 0;
    /* Volatile, or the compiler turns the loop into a call of memcpy. */
    for (; size < limit && sp + size < mapping_ends[mapping]; size++)
        stack[size] = ((const volatile unsigned char *)sp)[size];
    return size;
}
