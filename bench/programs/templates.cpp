// Template-heavy code. It is input for the compilers, and compiled once per UNIT, a program with much
// debug information and deep inlining.
#include <algorithm>
#include <ctime>
#include <functional>
#include <map>
#include <memory>
#include <numeric>
#include <random>
#include <regex>
#include <set>
#include <sstream>
#include <unordered_map>
#include <variant>
#include <vector>

#ifndef UNIT
#define UNIT 0
#endif

using Jobs = std::vector<std::function<size_t()>>;
inline Jobs &jobs() {
    static Jobs all;
    return all;
}

template <int Unit, int N> struct Record {
    std::variant<int, double, std::string> value;
    unsigned key;
    bool operator<(const Record &other) const { return key < other.key; }
};

template <int Unit, int N> size_t work() {
    using R = Record<Unit, N>;
    std::mt19937 random(Unit * 100 + N);
    std::vector<R> records(300);
    std::generate(records.begin(), records.end(), [&] { return R{std::to_string(random()), unsigned(random() % 997)}; });
    std::stable_sort(records.begin(), records.end());
    std::set<R> distinct(records.begin(), records.end());
    std::unordered_map<unsigned, std::shared_ptr<R>> index;
    std::map<std::string, std::vector<R>> groups;
    std::ostringstream text;
    for (const R &record : distinct) {
        index.emplace(record.key, std::make_shared<R>(record));
        groups[std::to_string(record.key % 17)].push_back(record);
        std::visit([&](const auto &value) { text << value << ' '; }, record.value);
    }
    static const std::regex pattern("([0-9]+)7 ");
    return index.size() + groups.size() + std::regex_replace(text.str().substr(0, 200), pattern, "$1").size();
}

template <int... N> static bool enlist(std::integer_sequence<int, N...>) {
    (jobs().push_back(work<UNIT, N>), ...);
    return true;
}

static const bool enlisted = enlist(std::make_integer_sequence<int, 6>{});

#if UNIT == 0
int main(int, char **argv) {
    size_t total = 0;
    while (std::clock() < std::atof(argv[1]) * CLOCKS_PER_SEC)
        for (const auto &job : jobs())
            total += job();
    return total == 0;
}
#endif
