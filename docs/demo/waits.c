/* Waits fifty times for a millisecond, and once for half a second. */

#include <unistd.h>

void often(void)
{
    for (int i = 0; i < 50; i++)
        usleep(1000);
}

void once(void)
{
    usleep(500000);
}

int main(void)
{
    often();
    once();
    return 0;
}
