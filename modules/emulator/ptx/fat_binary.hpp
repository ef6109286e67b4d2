// Takes the PTX out of the container in which nvcc and Clang embed device code.
#pragma once
#include <cstddef>
#include <span>
#include <string>

namespace weft::machine {

/// No compiler's PTX comes near this, and a damaged header cannot ask for more.
inline constexpr std::size_t most_ptx_bytes = std::size_t{1} << 30;

/// Returns the fat binary that starts at `first`, by the length in its header, or nothing if none starts there.
std::span<const std::byte> fat_binary_at(const void* first);

/// Returns the PTX for the newest architecture up to sm_90a. Throws `CodeError` if there is none, or it is damaged.
std::string ptx_of(std::span<const std::byte> fat_binary);

} // namespace weft::machine
