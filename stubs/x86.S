/* perf's order: ax, bx, cx, dx, si, di, bp, sp, ip. */
#if defined(__i386__)
#include "stub.inc"

register_mask 0x1ff
begin_store_registers
	mov 4(%esp), %eax
	mov %ebx, 4(%eax)
	mov %ecx, 8(%eax)
	mov %edx, 12(%eax)
	mov %esi, 16(%eax)
	mov %edi, 20(%eax)
	mov %ebp, 24(%eax)
	mov (%esp), %edx
	mov %edx, 32(%eax)
	mov %eax, %edx
	lea 4(%esp), %eax	/* ret pops the return address */
	mov %eax, 0(%edx)
	mov %eax, 28(%edx)
	ret
end_store_registers
#endif
