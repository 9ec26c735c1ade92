// A small runtime for x86-64. It generates outer, middle and inner, which call each other and then spin().
// Only outer sets the frame pointer, unless "framed" is asked for. It lists them in a "map", a "jitdump",
// or a jitdump with "tables".
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

// Each calls the first of an array of functions, and passes it the rest.
#define CALL_NEXT "\x48\x8b\x07" "\x48\x83\xc7\x08" "\xff\xd0" // mov (%rdi),%rax; add $8,%rdi; call *%rax
static const char framed[] = "\x55" "\x48\x89\xe5" CALL_NEXT "\x5d" "\xc3"; // push, mov; pop, ret
static const char frameless[] = "\x6a\x00" CALL_NEXT "\x59" "\xc3";         // push $0; pop %rcx, ret

static FILE *list;
static int is_dump, has_tables;

static uint64_t now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000ull + time.tv_nsec;
}

// The .eh_frame of `frameless`, which counts on lying 16 bytes after the code's start. Its header follows.
static void describe_frameless(void) {
    static const char table[] =
        "\x14\0\0\0" "\0\0\0\0" "\1zR\0" "\1\x78\x10\1\x1b" "\x0c\7\x08" "\x90\1\0\0"      // CFA = rsp + 8
        "\x14\0\0\0" "\x1c\0\0\0" "\xd0\xff\xff\xff" "\x0d\0\0\0" "\0" "\x42\x0e\x10" "\x4a\x0e\x08\0" // 16, 8
        "\0\0\0\0"
        "\1\x1b\3\x3b" "\xc8\xff\xff\xff" "\1\0\0\0" "\xbc\xff\xff\xff" "\xe4\xff\xff\xff";
    struct { uint32_t id, size; uint64_t time, table_size, header_size, mapped_size; } record = {
        4, sizeof record + sizeof table - 1, now(), sizeof table - 1, 20, 0};
    fwrite(&record, sizeof record, 1, list);
    fwrite(table, sizeof table - 1, 1, list);
}

static void *generate(char *at, const char *name, const char *code, size_t size) {
    memcpy(at, code, size);
    if (has_tables && code == frameless) describe_frameless();
    if (is_dump) {
        struct { uint32_t id, size; uint64_t time; uint32_t pid, tid; uint64_t vma, start, length, index; } load = {
            0, sizeof load + strlen(name) + 1 + size, now(), getpid(), getpid(),
            (uint64_t)at, (uint64_t)at, size, (uint64_t)at & 0xFFF};
        fwrite(&load, sizeof load, 1, list);
        fwrite(name, strlen(name) + 1, 1, list);
        fwrite(code, size, 1, list);
    } else {
        fprintf(list, "%lx %zx %s\n", (unsigned long)at, size, name);
    }
    return at;
}

__attribute__((noinline)) static void spin(void) {
    for (clock_t start = clock(); clock() - start < CLOCKS_PER_SEC / 10;)
        for (volatile int i = 0; i < 100000; i++) {}
}

int main(int count, char **arguments) {
    char path[64];
    has_tables = !strcmp(arguments[1], "tables");
    is_dump = has_tables || !strcmp(arguments[1], "jitdump");
    sprintf(path, is_dump ? "jit-%d.dump" : "/tmp/perf-%d.map", getpid());
    list = fopen(path, "w+");
    if (is_dump) {
        struct { uint32_t magic, version, size, machine, pad, pid; uint64_t time, flags; } header = {
            0x4A695444, 1, sizeof header, 62, 0, getpid(), now(), 0};
        fwrite(&header, sizeof header, 1, list);
        mmap(0, 4096, PROT_READ | PROT_EXEC, MAP_PRIVATE, fileno(list), 0);
    }
    char *memory = mmap(0, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    const char *code = count > 2 ? framed : frameless;
    size_t size = (count > 2 ? sizeof framed : sizeof frameless) - 1;
    void (*outer)(void **) = generate(memory, "outer", framed, sizeof framed - 1);
    void *rest[] = {generate(memory + 64, "middle", code, size), generate(memory + 128, "inner", code, size), spin};
    fclose(list);
    outer(rest);
    return 0;
}
