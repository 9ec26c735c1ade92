/* perf's order: ax, bx, cx, dx, si, di, bp, sp, ip; then r8-r15 from bit 16. */
#if defined(__x86_64__)
#include "stub.inc"

register_mask 0xff01ff
begin_store_registers
	mov %rax, 0(%rdi)
	mov %rbx, 8(%rdi)
	mov %rcx, 16(%rdi)
	mov %rdx, 24(%rdi)
	mov %rsi, 32(%rdi)
	mov %rdi, 40(%rdi)
	mov %rbp, 48(%rdi)
	.irp n, 8,9,10,11,12,13,14,15
	mov %r\n, 8 * (\n + 1)(%rdi)
	.endr
	mov (%rsp), %rax
	mov %rax, 64(%rdi)
	lea 8(%rsp), %rax	/* ret pops the return address */
	mov %rax, 56(%rdi)
	ret
end_store_registers
#endif
