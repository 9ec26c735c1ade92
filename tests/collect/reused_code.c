/* Lists one function after another at the same address. While one runs, the thread has its name. */
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <time.h>
#include <unistd.h>

__attribute__((noinline)) void spin(void) {
    for (clock_t end = clock() + 15000; clock() < end;)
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

    char path[64], name[16];
    sprintf(path, "/tmp/perf-%d.map", getpid());
    FILE *map = fopen(path, "w");
    for (int turn = 0; turn < 25; turn++) {
        sprintf(name, "turn%d", turn);
        prctl(PR_SET_NAME, name);
        fprintf(map, "%lx %zx JS:*%s turns.js:1:1\n", (unsigned long)code, size, name);
        fflush(map);
        ((int (*)(void (*)(void)))code)(spin);
    }
    printf("%s", path);
}
