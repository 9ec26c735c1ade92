/* The demo's program: it makes up a text, then counts and ranks its words, over and over.
 * It has no C library, so the sysroot is this one file. README.md shows its call tree. */

#define CALLED __attribute__((noipa)) static
#define INLINED __attribute__((always_inline)) static inline

enum { ROUNDS = 14000, TEXT_BYTES = 768, SLOTS = 128 };

struct word {
    const char *start;
    int length, count;
};
typedef int ordering(const struct word *, const struct word *);

static char text[TEXT_BYTES];
static struct word table[SLOTS], *ranking[SLOTS], *scratch[SLOTS];
static unsigned seed = 1;

INLINED unsigned next_random(void)
{
    seed ^= seed << 13;
    seed ^= seed >> 17;
    return seed ^= seed << 5;
}

INLINED char pick_letter(void)
{
    return "eta"[next_random() % 3];
}

CALLED char *write_word(char *out)
{
    for (unsigned left = 2 + next_random() % 2; left; left--)
        *out++ = pick_letter();
    *out++ = ' ';
    return out;
}

CALLED void compose_text(void)
{
    char *out = text;
    while (out < text + TEXT_BYTES - 5)
        out = write_word(out);
    *out = 0;
}

INLINED unsigned mix(unsigned hash, char letter)
{
    return (hash ^ letter) * 16777619;
}

CALLED unsigned hash_word(const char *start, int length)
{
    unsigned hash = 2166136261;
    for (int i = 0; i < length; i++)
        hash = mix(hash, start[i]);
    return hash;
}

CALLED int compare_spelling(const char *a, const char *b)
{
    while (*a == *b && *a != ' ')
        a++, b++;
    return *a - *b;
}

INLINED struct word *find_slot(const char *start, int length)
{
    unsigned slot = hash_word(start, length) % SLOTS;
    while (table[slot].count && compare_spelling(table[slot].start, start))
        slot = (slot + 1) % SLOTS;
    return &table[slot];
}

CALLED void add_word(const char *start, int length)
{
    struct word *word = find_slot(start, length);
    *word = (struct word){start, length, word->count + 1};
}

INLINED int word_length(const char *start)
{
    int length = 0;
    while (start[length] != ' ')
        length++;
    return length;
}

CALLED void count_words(void)
{
    for (int slot = 0; slot < SLOTS; slot++)
        table[slot].count = 0;
    for (const char *at = text; *at;) {
        int length = word_length(at);
        add_word(at, length);
        at += length + 1;
    }
}

CALLED int by_count(const struct word *a, const struct word *b)
{
    return a->count != b->count ? b->count - a->count : compare_spelling(a->start, b->start);
}

CALLED void merge(struct word **words, int middle, int size, ordering *order)
{
    for (int left = 0, right = middle, out = 0; out < size; out++) {
        int take_left = right == size || (left < middle && order(words[left], words[right]) <= 0);
        scratch[out] = words[take_left ? left++ : right++];
    }
    for (int i = 0; i < size; i++)
        words[i] = scratch[i];
}

CALLED void merge_sort(struct word **words, int size, ordering *order)
{
    if (size < 2)
        return;
    merge_sort(words, size / 2, order);
    merge_sort(words + size / 2, size - size / 2, order);
    merge(words, size / 2, size, order);
}

CALLED void rank_words(void)
{
    int size = 0;
    for (int slot = 0; slot < SLOTS; slot++)
        if (table[slot].count)
            ranking[size++] = &table[slot];
    merge_sort(ranking, size, by_count);
}

INLINED void analyse_text(void)
{
    count_words();
    rank_words();
}

int main(void)
{
    for (int round = 0; round < ROUNDS; round++) {
        compose_text();
        analyse_text();
    }
    return 0;
}

__asm__(".text\n"
        ".globl _start\n"
        ".type _start, %function\n"
        "_start:\n"
        "  .cfi_startproc\n"
        "  .cfi_undefined x30\n"
        "  bl main\n"
        "  mov x8, 93\n" /* exit */
        "  svc 0\n"
        "  .cfi_endproc\n"
        ".size _start, . - _start\n");
