/* Spends a little time under two chains of calls, fails a system call, touches a page and sleeps. */
#include <fcntl.h>
#include <time.h>
#include <unistd.h>

static volatile long sink;
volatile char table[1 << 16] = {1};

static inline __attribute__((always_inline)) void spin(void) {
    for (long i = 0; i < 200000; i++)
        sink += i;
}

__attribute__((noipa)) void leaf(void) { spin(); }
__attribute__((noipa)) void middle(void) { leaf(); }

int main(void) {
    while (clock() < CLOCKS_PER_SEC / 8) {
        leaf();
        middle();
    }
    open("/no/such/file", O_RDONLY);
    table[40000] = 1;
    usleep(1000);
    return 0;
}
