/* ppc32, ppc64 and ppc64le. perf's order: r0-r31, nip; then link at bit 36. */
#if defined(__powerpc__)
#include "stub.inc"

.macro store register, index
#ifdef __powerpc64__
	std \register, 8 * \index(3)
#else
	stw \register, 4 * \index(3)
#endif
.endm

register_mask 0x11ffffffff
begin_store_registers
	.irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31
	store \n, \n
	.endr
	mflr 4
	store 4, 32
	store 4, 33
	mr 3, 1
	blr
end_store_registers
#endif
