// Accesses through a buffer's resource, and loads to LDS, for both the intrinsics and the assembly.
#pragma once
#include "amd/ir_text.hpp"

#include <optional>

namespace weft::machine {

/// The registers that an access of that size fills, and its type in PTX.
[[nodiscard]] int words_of(int bytes);
[[nodiscard]] std::string ptx_type(int bytes);

/// A resource has the base in its first 48 bits, and the size in its third word. Each word of an access is held to that
/// size by itself: out of range, a load gives zeros, and nothing is written. The scalar offset is not held to it.
class Buffer {
public:
  /// The offsets are words. The access is made only where `guard` holds.
  Buffer(ir::Body& body, const ir::Value& resource, const std::string& offset, const std::string& scalar_offset,
         std::string guard = "true");

  [[nodiscard]] std::vector<std::string> load(int bytes);
  void store(const std::vector<std::string>& words, int bytes);
  /// Returns the old value, or none if the operation is unknown. `operands` has the comparand of a swap last.
  [[nodiscard]] std::optional<ir::Value> update(std::string_view operation, std::span<const ir::Value> operands);
  void load_to_lds(const std::string& lds_address);

  /// The functions that a module with such accesses needs.
  static const std::string_view helpers;

private:
  /// Branches on whether the access is aligned and in range. Each way returns the words that it loads.
  template <class Whole, class Piece>
  std::vector<std::string> access(int bytes, Whole whole, Piece piece);
  [[nodiscard]] std::string has_room_for(int bytes);

  ir::Body& body_;
  std::string address_, room_, guard_;
};

/// Each lane's word goes to its own place after `lds_address`. It is in flight until a wait, and is zero unless
/// `reads`.
void load_to_lds(ir::Body& body, const std::string& lds_address, const std::string& address, const std::string& reads,
                 const std::string& guard = "true");

} // namespace weft::machine
