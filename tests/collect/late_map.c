/* Runs generated code, and like the JVM names it only as it exits. */
#define SPIN_MICROSECONDS 600000
#include "generated_code.h"

int main(void) {
    __auto_type code = generate();
    code(spin);
    list(open_map(), code, "generated");
}
