/* perf's order: r0-r12, sp, lr, pc. */
#if defined(__arm__)
#include "stub.inc"

	.arm
register_mask 0xffff
begin_store_registers
	stmia r0, {r0-r12}
	str sp, [r0, #52]
	str lr, [r0, #56]
	bic r1, lr, #1	/* a sampled pc has no Thumb bit */
	str r1, [r0, #60]
	mov r0, sp
	bx lr
end_store_registers
#endif
