/* Spins in leaf() under each kind of root that argv[1] names. */
#define _GNU_SOURCE
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <ucontext.h>

#define SEPARATE __attribute__((noinline, noclone))
static volatile unsigned long sink;

SEPARATE void leaf(void) {
    for (long i = 0; i < 200000; i++) sink += i;
}

SEPARATE void spin(void) {
    struct timespec start, now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &start);
    do {
        leaf();
        clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    } while ((now.tv_sec - start.tv_sec) * 1000000000LL + now.tv_nsec - start.tv_nsec < 50000000);
}

SEPARATE void *worker(void *spins) {
    if (spins) spin();
    return NULL;
}

SEPARATE void handler(int number) {
    spin();
    sink += number;
}

SEPARATE void fiber(void) {
    spin();
    sink++;
}

SEPARATE void deep(int levels) {
    volatile char room[1000];
    room[levels] = 1;
    if (levels) deep(levels - 1); else spin();
    sink += room[0];
}

/* Spins at each depth on the way down and on the way up. The fourth is past perf's largest dump. */
SEPARATE void wave(int levels) {
    volatile char room[18000];
    for (int i = 0; i < (int)sizeof room; i++) room[i] = 0;
    spin();
    if (levels > 1) wave(levels - 1), spin();
}

static void run_thread(void *spins) {
    pthread_t thread;
    pthread_create(&thread, NULL, worker, spins);
    pthread_join(thread, NULL);
}

int main(int count, char **arguments) {
    const char *root = arguments[1];
    static char other_stack[1 << 16];
    if (!strcmp(root, "main")) spin();
    if (!strcmp(root, "thread")) run_thread(&root);
    if (!strcmp(root, "deep")) deep(count > 2 ? atoi(arguments[2]) : 20);
    if (!strcmp(root, "wave")) wave(4);
    for (int i = 0; i < 1500 && !strcmp(root, "threads"); i++) run_thread(NULL);
    if (strstr(root, "signal")) {
        sigaltstack(&(stack_t){.ss_sp = other_stack, .ss_size = sizeof other_stack}, NULL);
        int flags = strstr(root, "alternate") ? SA_ONSTACK : 0;
        sigaction(SIGUSR1, &(struct sigaction){.sa_handler = handler, .sa_flags = flags}, NULL);
        raise(SIGUSR1);
    }
#ifdef __GLIBC__
    if (!strcmp(root, "fiber")) {
        ucontext_t back, context;
        getcontext(&context);
        context.uc_stack = (stack_t){.ss_sp = other_stack, .ss_size = sizeof other_stack};
        context.uc_link = &back;
        makecontext(&context, fiber, 0);
        swapcontext(&back, &context);
    }
#endif
    return 0;
}
