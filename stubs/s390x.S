/* perf's order: r0-r15, f0-f15; then the pc at bit 33. */
#if defined(__s390x__)
#include "stub.inc"

register_mask 0x2ffffffff
begin_store_registers
	stmg %r0, %r15, 0(%r2)
	/* A function may keep general registers, sp too, in floating-point ones. */
	.irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15
	std %f\n, 8 * (16 + \n)(%r2)
	.endr
	stg %r14, 8 * 32(%r2)
	lgr %r2, %r15
	br %r14
end_store_registers
#endif
