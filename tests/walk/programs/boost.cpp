#include <boost/context/fiber.hpp>
#include <ctime>

static volatile unsigned long sink;

extern "C" __attribute__((noipa)) void leaf() {
    for (long i = 0; i < 200000; i++) sink = sink + i;
}

int main() {
    boost::context::fiber fiber([](boost::context::fiber &&back) {
        while (std::clock() < CLOCKS_PER_SEC / 20) leaf();
        return std::move(back);
    });
    std::move(fiber).resume();
}
