/* Switches between two contexts, and then jumps out of a function, many times over. */
#include <setjmp.h>
#include <ucontext.h>

#define SEPARATE __attribute__((noipa))
static ucontext_t outer, inner;
static jmp_buf landing;

SEPARATE void yield(void) { swapcontext(&inner, &outer); }
SEPARATE void resume(void) { swapcontext(&outer, &inner); }
SEPARATE void leave(void) { _longjmp(landing, 1); }

SEPARATE void body(void) {
    for (;;) yield();
}

SEPARATE void jump(void) {
    if (!_setjmp(landing)) leave();
}

int main(void) {
    static char stack[1 << 16];
    getcontext(&inner);
    inner.uc_stack = (stack_t){.ss_sp = stack, .ss_size = sizeof stack};
    makecontext(&inner, body, 0);
    for (int i = 0; i < 150000; i++) resume();
    for (int i = 0; i < 4000000; i++) jump();
}
