/* perf's order: pc, x1-x31. */
#if defined(__riscv) && __riscv_xlen == 64
#include "stub.inc"

register_mask 0xffffffff
begin_store_registers
	sd ra, 0(a0)
	.irp n, 1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31
	sd x\n, 8 * \n(a0)
	.endr
	mv a0, sp
	ret
end_store_registers
#endif
