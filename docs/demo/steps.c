/* Two steps that take equally long. Built with -DSLOW, the second takes nine times as long. */

#ifdef SLOW
#define CHECKS 9
#else
#define CHECKS 1
#endif
#define ROUNDS 30000000

static volatile long sum;

void parse(void)
{
    for (long i = 0; i < ROUNDS; i++)
        sum += i;
}

void check(void)
{
    for (long i = 0; i < CHECKS * ROUNDS; i++)
        sum += i;
}

int main(void)
{
    parse();
    check();
    return 0;
}
