#define SEPARATE extern "C" __attribute__((noipa))
static volatile long sink;
struct Cleanup {
    ~Cleanup() { sink = sink + 1; }
};

SEPARATE void inner() {
    if (sink != -1) throw 1;
}

SEPARATE void middle() {
    Cleanup cleanup;
    inner();
}

SEPARATE void catcher() {
    try {
        middle();
    } catch (int) {
        sink = sink + 1;
    }
}

int main() {
    for (int i = 0; i < 100000; i++) catcher();
}
