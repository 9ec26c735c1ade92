/* Lists one function after another at the same address. While one runs, the thread has its name. */
#define SPIN_MICROSECONDS 15000
#include "generated_code.h"
#include <sys/prctl.h>

int main(void) {
    __auto_type code = generate();
    FILE *map = open_map();
    for (int turn = 0; turn < 25; turn++) {
        char name[16];
        sprintf(name, "turn%d", turn);
        prctl(PR_SET_NAME, name);
        list(map, code, name);
        code(spin);
    }
}
