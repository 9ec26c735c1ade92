/* Samples the calling thread as perf samples it for `--call-graph dwarf`. Needs no C library. */
#ifndef PYUNWIND_CAPTURE_H
#define PYUNWIND_CAPTURE_H

#include <stddef.h>
#include <stdint.h>

#define PYUNWIND_MAX_REGISTERS 64

/* Which of perf's registers are stored, as in perf_event_attr.sample_regs_user. */
extern const uint64_t pyunwind_register_mask;

/* Store the registers, packed in the mask's order, and copy the stack from sp up to `limit` bytes or the
 * end of its mapping. `mapping_ends` is ascending, and the first that lies above sp is taken as that end.
 * Returns the number of bytes copied. The sampled pc lies in this function. */
size_t pyunwind_capture(uintptr_t *registers, unsigned char *stack, size_t limit,
                        const uintptr_t *mapping_ends, size_t mapping_count);

#endif
