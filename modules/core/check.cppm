module;
#include <weft/attributes.hpp>
export module weft.core:check;
import weft.prelude.standard;
import :error;

export namespace weft {

/// Lengths, indices, strides and offsets. Signed, so that `index[1] - 3` means what it says.
using Index = std::int64_t;

namespace detail {

/// A value for a message. Erasing its type keeps `std::format` out of every importer's compile.
class MessageField {
public:
  MessageField(std::signed_integral auto value) : kind_{Kind::signed_integer}, integer_{value} {}
  MessageField(std::unsigned_integral auto value) : kind_{Kind::unsigned_integer}, size_{value} {}
  MessageField(std::floating_point auto value) : kind_{Kind::real}, real_{value} {}
  MessageField(const void* address) : kind_{Kind::address}, data_{address} {}
  MessageField(const char* text) : MessageField{std::string_view{text}} {}
  MessageField(const std::string& text) : MessageField{std::string_view{text}} {}
  MessageField(std::string_view text) : kind_{Kind::text}, data_{text.data()}, size_{text.size()} {}

  template <class Indices>
    requires std::convertible_to<decltype(std::declval<const Indices&>().data()), const Index*>
  MessageField(const Indices& indices) : kind_{Kind::indices}, data_{indices.data()}, size_{indices.size()} {}

  template <class Printable>
    requires(!requires(const Printable& value) { value.data(); }) && requires(const Printable& value) {
      { to_string(value) } -> std::same_as<std::string>;
    }
  MessageField(const Printable& value)
      : kind_{Kind::printable}, data_{&value},
        print_{[](const void* erased) { return to_string(*static_cast<const Printable*>(erased)); }} {}

  [[nodiscard]] std::string text() const;

private:
  enum class Kind : std::uint8_t { signed_integer, unsigned_integer, real, address, text, indices, printable };
  Kind kind_;
  const void* data_ = nullptr;
  std::uint64_t size_ = 0;
  std::int64_t integer_ = 0;
  double real_ = 0;
  std::string (*print_)(const void*) = nullptr;
};

/// Returns `pattern` with each `{}` replaced by the next field.
std::string message(std::string_view pattern, std::initializer_list<MessageField> fields);

[[noreturn]] void throw_error(ErrorCode code, const char* pattern, std::initializer_list<MessageField> fields);

/// Throws on the host, traps in a kernel, and stops a constant evaluation.
template <class... Values>
[[noreturn]] WEFT_HOST_DEVICE void fail([[maybe_unused]] ErrorCode code, [[maybe_unused]] const char* pattern,
                                        [[maybe_unused]] const Values&... values) {
#ifdef WEFT_DEVICE_PASS
  __builtin_trap();
#else
  throw_error(code, pattern, {MessageField{values}...});
#endif
}

} // namespace detail

/// Unless `condition` holds: throws `Error` on the host, traps in a kernel, and stops a constant evaluation.
/// Each `{}` in `message` stands for the next value: a number, a text, a pointer, or anything with a `to_string`.
template <class... Values>
constexpr void check(bool condition, const char* message, const Values&... values) {
  if (!condition) [[unlikely]]
    detail::fail(ErrorCode::invalid_argument, message, values...);
}

} // namespace weft
