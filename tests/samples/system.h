/* The few system calls that chain.c needs, for each architecture, with no C library. */
#include <asm/unistd.h>

static inline __attribute__((always_inline)) long system_call(long number, long a, long b, long c, long d)
{
#if defined(__x86_64__)
    register long fourth __asm__("r10") = d;
    __asm__ volatile("syscall" : "+a"(number) : "D"(a), "S"(b), "d"(c), "r"(fourth) : "rcx", "r11", "memory");
    return number;
#elif defined(__i386__)
    __asm__ volatile("int $0x80" : "+a"(number) : "b"(a), "c"(b), "d"(c), "S"(d) : "memory");
    return number;
#elif defined(__arm__)
    /* r7 takes the number, but may be Thumb's frame pointer. */
    register long r0 __asm__("r0") = a, r1 __asm__("r1") = b, r2 __asm__("r2") = c, r3 __asm__("r3") = d;
    __asm__ volatile("mov ip, r7; mov r7, %4; svc 0; mov r7, ip"
                     : "+r"(r0) : "r"(r1), "r"(r2), "r"(r3), "r"(number) : "ip", "memory");
    return r0;
#elif defined(__aarch64__)
    register long x0 __asm__("x0") = a, x1 __asm__("x1") = b, x2 __asm__("x2") = c, x3 __asm__("x3") = d;
    register long x8 __asm__("x8") = number;
    __asm__ volatile("svc 0" : "+r"(x0) : "r"(x1), "r"(x2), "r"(x3), "r"(x8) : "memory");
    return x0;
#elif defined(__powerpc__)
    register long r3 __asm__("r3") = a, r4 __asm__("r4") = b, r5 __asm__("r5") = c, r6 __asm__("r6") = d;
    register long r0 __asm__("r0") = number;
    __asm__ volatile("sc" : "+r"(r0), "+r"(r3), "+r"(r4), "+r"(r5), "+r"(r6)
                     : : "r7", "r8", "r9", "r10", "r11", "r12", "cr0", "ctr", "memory");
    return r3;
#elif defined(__s390x__)
    register long r2 __asm__("r2") = a, r3 __asm__("r3") = b, r4 __asm__("r4") = c, r5 __asm__("r5") = d;
    register long r1 __asm__("r1") = number;
    __asm__ volatile("svc 0" : "+r"(r2) : "r"(r3), "r"(r4), "r"(r5), "r"(r1) : "memory");
    return r2;
#elif defined(__riscv)
    register long a0 __asm__("a0") = a, a1 __asm__("a1") = b, a2 __asm__("a2") = c, a3 __asm__("a3") = d;
    register long a7 __asm__("a7") = number;
    __asm__ volatile("ecall" : "+r"(a0) : "r"(a1), "r"(a2), "r"(a3), "r"(a7) : "memory");
    return a0;
#elif defined(__mips__)
    register long a0 __asm__("$4") = a, a1 __asm__("$5") = b, a2 __asm__("$6") = c, a3 __asm__("$7") = d;
    register long v0 __asm__("$2") = number;
    __asm__ volatile("syscall" : "+r"(v0), "+r"(a3) : "r"(a0), "r"(a1), "r"(a2)
                     : "$1", "$3", "$8", "$9", "$10", "$11", "$12", "$13", "$14", "$15", "$24", "$25", "memory");
    return v0;
#endif
}

#define SIGSEGV 11
#ifdef __mips__
#define SA_SIGINFO 8
#define SIGSET_SIZE 16
#else
#define SA_SIGINFO 4
#define SIGSET_SIZE 8
#endif

#if defined(__x86_64__) || defined(__i386__)
/* On x86-64 the kernel offers no trampoline of its own, and on x86 QEMU 7.2 misplaces its. */
#define SA_RESTORER 0x04000000
#ifdef __x86_64__
#define SIGRETURN "mov $15, %rax; syscall"
#else
#define SIGRETURN "mov $173, %eax; int $0x80"
#endif
void restorer(void);
__asm__(".pushsection .text; nop; restorer: " SIGRETURN "; .popsection");
#else
#define SA_RESTORER 0
#define restorer 0
#endif

#ifdef __arm__
/* ARM's tables name these personality routines, which only a thrown exception would call. */
void __aeabi_unwind_cpp_pr0(void) {}
void __aeabi_unwind_cpp_pr1(void) {}
#endif

#ifdef __powerpc64__
/* QEMU's trampoline and its distance from the context are not Linux's. This calls the handler as Linux does. */
static void call_as_linux(int number, void *info, void *context)
{
    __asm__ volatile("addi 1, %0, -128; b 1f\n"
                     ".pushsection .text.trampoline, \"ax\"\n"
                     ".balign 4; 1: bl on_signal; addi 1, 1, 128; li 0, 172; sc\n"
                     ".popsection" : : "b"(context));
}
#endif

static void handle_signal(int number, void (*handler)(void))
{
#ifdef __mips__
    static struct {
        unsigned flags;
        void (*handler)(void);
        unsigned char mask[16];
    } action = {SA_SIGINFO, 0, {0}};
#else
    /* Where the kernel's structure has no restorer, the zero in its place starts the mask. */
    static struct {
        void (*handler)(void);
        unsigned long flags;
        void (*trampoline)(void);
        unsigned long mask[2];
    } action = {0, SA_SIGINFO | SA_RESTORER, restorer, {0, 0}};
#endif

#ifdef __powerpc64__
    handler = (void (*)(void))call_as_linux;
#endif
    action.handler = handler;
    system_call(__NR_rt_sigaction, number, (long)&action, 0, SIGSET_SIZE);
}
