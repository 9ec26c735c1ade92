/* Spends its time in leaf functions, each of which can be reached by only one chain of calls. */
#define _GNU_SOURCE
#include <alloca.h>
#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define FRAME __attribute__((noipa))
static volatile long sink;

static inline __attribute__((always_inline)) void spin(void) {
    for (clock_t end = clock() + CLOCKS_PER_SEC / 25; clock() < end;)
        for (int i = 0; i < 100000; i++)
            sink++;
}

#ifdef PLUGIN
FRAME void PLUGIN(void) { spin(); }
FRAME void enter(void) {
    volatile char pad[PAD];
    pad[0] = 0;
    PLUGIN();
}
#else
FRAME void leaf_plain(void) { spin(); }
FRAME void with_alloca(int size) {
    memset(alloca(size), 0, size);
    sink += *(volatile char *)alloca(size);
    leaf_plain();
}

FRAME void leaf_realigned(void) { spin(); }
FRAME void realigned(int size) {
    volatile char aligned[64] __attribute__((aligned(64))), variable[size];
    aligned[0] = variable[0] = 0;
    leaf_realigned();
}

FRAME void leaf_signal(void) { spin(); }
FRAME void handler(int number) { leaf_signal(); }
FRAME void raiser(void) { raise(SIGUSR1); }

FRAME void leaf_vdso(void) {
    struct timespec now;
    for (int i = 0; i < 1500000; i++)
        clock_gettime(CLOCK_MONOTONIC, &now);
}

FRAME void leaf_thread(void) { spin(); }
FRAME void *worker(void *unused) {
    pthread_setname_np(pthread_self(), "a;b \033[1m");
    leaf_thread();
    return NULL;
}

FRAME void leaf_child(void) { spin(); }

FRAME void leaf_many(void) { spin(); }
FRAME void many(int depth) { depth > 1 ? many(depth - 1) : leaf_many(); }

FRAME void leaf_deep(void) { spin(); }
FRAME void deep(int depth) {
    volatile char pad[1000];
    pad[0] = 0;
    depth > 1 ? deep(depth - 1) : leaf_deep();
}

/* The call to it is its caller's last instruction, so the return address is in another function. */
FRAME __attribute__((noreturn)) void leaf_noreturn(void) {
    spin();
    _exit(0);
}
FRAME void last_call(void) { leaf_noreturn(); }

FRAME void plug(const char *path) {
    void *library = dlopen(path, RTLD_NOW);
    ((void (*)(void))dlsym(library, "enter"))();
    dlclose(library);
}

int main(void) {
    with_alloca(300);
    realigned(100);
    signal(SIGUSR1, handler);
    raiser();
    leaf_vdso();
    pthread_t thread;
    pthread_create(&thread, NULL, worker, NULL);
    pthread_join(thread, NULL);
    if (fork() == 0) {
        leaf_child();
        _exit(0);
    }
    wait(NULL);
    many(200);
    deep(20);
    plug("./libone.so");
    plug("./libtwo.so");
    last_call();
}
#endif
