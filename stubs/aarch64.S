/* perf's order: x0-x30, sp, pc. */
#if defined(__aarch64__)
#include "stub.inc"

register_mask 0x1ffffffff
begin_store_registers
	.irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30
	str x\n, [x0, 8 * \n]
	.endr
	mov x1, sp
	stp x1, x30, [x0, 8 * 31]
	mov x0, x1
	ret
end_store_registers
#endif
