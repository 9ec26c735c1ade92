/* What the programs that act as a runtime share. Each defines SPIN_MICROSECONDS. */
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

__attribute__((noinline)) void spin(void) {
    for (clock_t end = clock() + SPIN_MICROSECONDS; clock() < end;)
        for (volatile int i = 0; i < 100000; i++) {}
}

__attribute__((noinline, section("generated"))) int pattern(void (*callee)(void)) {
    callee();
    return 0;
}
extern char __start_generated[], __stop_generated[];
#define CODE_SIZE ((size_t)(__stop_generated - __start_generated))

/* Returns a copy of `pattern` in anonymous memory. */
static __typeof__(pattern) *generate(void) {
    char *code = mmap(NULL, CODE_SIZE, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memcpy(code, __start_generated, CODE_SIZE);
    __builtin___clear_cache(code, code + CODE_SIZE);
    return (__typeof__(pattern) *)code;
}

/* Prints its path, for the test to remove it. */
static FILE *open_map(void) {
    char path[64];
    sprintf(path, "/tmp/perf-%d.map", getpid());
    printf("%s", path);
    return fopen(path, "w");
}

static void list(FILE *map, void *code, const char *name) {
    fprintf(map, "%lx %zx JS:*%s app.js:1:1\n", (unsigned long)code, CODE_SIZE, name);
    fflush(map);
}
