#pragma once
#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

namespace benchmarks {

inline constexpr std::size_t max_case_rank = 12;

/// Axis `i` of the packed result is axis `order[i]` of the packed source.
struct Transposition {
  std::vector<std::int64_t> shape;
  std::vector<std::int64_t> order;

  [[nodiscard]] std::string name() const;
};

/// Reads lines such as `384,64,2144 1,0,2`. A `#` starts a comment.
std::vector<Transposition> read_transpositions(const std::string& path);

/// Draws ranks from 2 to 8, any permutation but the identity, and lengths from 2 up that make 100 to 400 MB.
std::vector<Transposition> draw_transpositions(std::size_t count, std::uint64_t seed, std::size_t element_bytes);

} // namespace benchmarks
