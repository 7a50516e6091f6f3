/* Seeded permutations. Saved states depend on every bit of this arithmetic. */
#include "order.h"

#define GOLDEN 0x9e3779b97f4a7c15ull
enum { FEISTEL_ROUNDS = 8 };

INLINE uint64_t scramble(uint64_t x) {
    x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9ull;
    x = (x ^ x >> 27) * 0x94d049bb133111ebull;
    return x ^ x >> 31;
}

INLINE uint64_t below(uint64_t key, uint64_t counter, uint64_t bound) {
    return (scramble(key + counter * GOLDEN) >> 32) * bound >> 32;
}

void shuffle_refs(record_ref *refs, size_t count, uint64_t key) {
    for (size_t i = 1; i < count; i++) {
        size_t j = below(key, i, i + 1);
        record_ref moved = refs[i];
        refs[i] = refs[j];
        refs[j] = moved;
    }
}

void permute_positions(int64_t *positions, size_t count, uint64_t total, uint64_t side,
                       uint64_t key) {
    for (size_t i = 0; i < count; i++) {
        uint64_t value = (uint64_t)positions[i];
        do {
            uint64_t left = value / side, right = value % side;
            for (uint64_t round = 0; round < FEISTEL_ROUNDS; round++) {
                uint64_t sum = left + below(key, right * FEISTEL_ROUNDS + round, side);
                left = right;
                right = sum < side ? sum : sum - side;
            }
            value = left * side + right;
        } while (value >= total);
        positions[i] = (int64_t)value;
    }
}
