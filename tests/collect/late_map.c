/* Runs a copy of a function from anonymous memory, and like the JVM names it only as it exits. */
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

__attribute__((noinline)) void spin(void) {
    for (clock_t end = clock() + 600000; clock() < end;)
        for (volatile int i = 0; i < 100000; i++) {}
}

__attribute__((noinline, section("generated"))) int pattern(void (*callee)(void)) {
    callee();
    return 0;
}
extern char __start_generated[], __stop_generated[];

int main(void) {
    size_t size = __stop_generated - __start_generated;
    char *code = mmap(NULL, size, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memcpy(code, __start_generated, size);
    __builtin___clear_cache(code, code + size);
    ((int (*)(void (*)(void)))code)(spin);

    char path[64];
    sprintf(path, "/tmp/perf-%d.map", getpid());
    fprintf(fopen(path, "w"), "%lx %zx JS:*generated late.js:1:1\n", (unsigned long)code, size);
    printf("%s", path);
}
