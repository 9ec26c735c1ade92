/* What the assembly stubs share. Each is empty on other architectures, so a build takes them all. */

.macro register_mask bits
	.section .rodata
	.balign 8
	.globl pyunwind_register_mask
	.type pyunwind_register_mask, %object
	.size pyunwind_register_mask, 8
pyunwind_register_mask:
	.quad \bits
.endm

.macro begin_store_registers
	.globl pyunwind_store_registers
	.hidden pyunwind_store_registers
	.type pyunwind_store_registers, %function
#if defined(__powerpc64__) && _CALL_ELF != 2
	/* In ELFv1 a function's symbol is its descriptor: entry, TOC, environment. */
	.section .opd, "aw"
	.balign 8
pyunwind_store_registers:
	.quad .Lentry, .TOC.@tocbase, 0
	.text
	.balign 4
#else
	.text
	.balign 4
pyunwind_store_registers:
#endif
.Lentry:
	.cfi_startproc
.endm

.macro end_store_registers
	.cfi_endproc
	.size pyunwind_store_registers, . - .Lentry
.endm
