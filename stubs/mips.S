/* o32 and n64. perf's order: pc, $1-$25, $28-$31. It leaves out k0 and k1, which are the kernel's. */
#if defined(__mips__) && (_MIPS_SIM == _ABIO32 || _MIPS_SIM == _ABI64)
#include "stub.inc"

.macro store register, index
#if _MIPS_SIM == _ABI64
	sd $\register, 8 * (\index)($4)
#else
	sw $\register, 4 * (\index)($4)
#endif
.endm

register_mask 0xf3ffffff
begin_store_registers
	.set noat
	store 31, 0
	.irp n, 1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25
	store \n, \n
	.endr
	.irp n, 28,29,30,31
	store \n, \n - 2
	.endr
	move $2, $sp
	jr $31
end_store_registers
#endif
