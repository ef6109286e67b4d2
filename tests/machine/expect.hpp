// The assertions of the programs that nvcc builds, or `weft run`. They need no library, so they run on a card as they
// are.
#pragma once
#include <cstdio>
#include <cstdlib>

#define EXPECT(...) expect(static_cast<bool>(__VA_ARGS__), #__VA_ARGS__, __LINE__)

inline void expect(bool holds, const char* text, int line) {
  if (!holds) {
    std::printf("line %d: it is not so that %s\n", line, text);
    std::exit(3);
  }
}
