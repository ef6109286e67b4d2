// How the references' kernels read an operand of any type, and write a result.
module;
#include <weft/attributes.hpp>
module weft.reference:inputs;
import weft.prelude.standard;
import weft.algorithm;
import weft.kernel;
import :elements;
import :error_model;
import :inexact;
import :lines;
import :operands;
import :precision;
import :result;
import :sizes;
import :step;

namespace weft {

using detail::DynamicOperand;
using detail::OptionalOperand;
using ResultSink = detail::ResultSink;
using detail::ResultWriter;

/// One element of an `Input`.
struct Loaded : ValueAndError {
  double rounding = 0; ///< That of the `Input`, as a constant where it is known to be 0.
  Index offset = 0;
};

/// Returns the magnitude of a finite number, and else 0.
WEFT_INLINE double finite_size(double value) { return size(value) < 0x1.fffffp1023 ? size(value) : 0; }

/// Elements that a kernel takes as they are, which spares a reference much of its arithmetic.
struct ExactInput : StoredElements {
  [[nodiscard]] WEFT_INLINE Inexact operator[](Index at) const {
    const double element = value(at);
    return {element, 0, 0, finite_size(element)};
  }
};

/// Elements with their errors.
struct Input : StoredElements {
  const double* bounds = nullptr; ///< Of values that the kernel computes itself, at the same offsets.
  double rounding = 0;            ///< The share of an element that the kernel loses by rounding it to its input type,
  double floor = 0;               ///< and what it loses below that type's normal range.
  bool is_widened = false;        ///< They are a copy, as `double`, of elements of a narrower type.

  [[nodiscard]] bool holds_floats() const { return type != DataType::float64 || is_widened; }

  [[nodiscard]] static Input of(const double* values, const double* errors = nullptr) {
    return {{reinterpret_cast<Index>(values), DataType::float64}, errors};
  }

  /// Returns the error that the element brings along. An infinity has none.
  [[nodiscard]] WEFT_INLINE double error(Index at) const {
    return bounds != nullptr && size(pointer_to<double>(address)[at]) < infinity ? bounds[at] : 0;
  }

  [[nodiscard]] WEFT_INLINE bool is_exact() const { return bounds == nullptr && rounding == 0; }

  [[nodiscard]] WEFT_INLINE Loaded element(Index at) const { return {{lone_value(at), error(at)}, rounding, at}; }

  [[nodiscard]] WEFT_INLINE Inexact operator[](Index at) const {
#ifdef WEFT_DEVICE_PASS
    return inexact(element(at));
#else
    // A masked load from a null pointer takes the host long, even if no lane is wanted.
    const double bound = (bounds != nullptr ? bounds : pointer_to<double>(address))[at];
    const bool has_error = (bounds != nullptr) & (size(value(at)) < infinity);
    return inexact({{value(at), has_error ? bound : 0}, rounding, at});
#endif
  }

  /// Adds the kernel's rounding to one of these elements.
  [[nodiscard]] WEFT_INLINE Inexact inexact(const Loaded& given) const {
    const double finite = finite_size(given.value);
    return {given.value, plus(given.error, rounding_loss(finite, given.rounding, floor)), 0, finite};
  }

  /// Returns the same elements, with that offset as 0.
  [[nodiscard]] Input from(Index at) const {
    return {
        {address + at * element_bytes(), type}, bounds != nullptr ? bounds + at : nullptr, rounding, floor, is_widened};
  }
};

/// Copies so many elements as `double`, on the host. By reference, `from` would tie its visitor to memory.
void widen(StoredElements from, Index first, Index stride, Index count, double* to);

/// The same for a bundle of lines. Their cells come a step at a time.
void widen_bundle(StoredElements from, const Bundle& starts, Index stride, Index steps, double* to);

/// A visitor of a line's cells that also gets the element of `x` at `start + at * stride`, before `at`.
template <class Visit>
struct Reading {
  const Input& x;
  Index start;
  Index stride;
  Visit visit;

  [[nodiscard]] WEFT_INLINE Loaded element(Index at) const { return x.element(start + at * stride); }

  /// Then `plain_element` is the same, and the host takes it in vectors. A sum across lines also takes it with
  /// other strides, where its `offset` is wrong: a sum must not read that.
  [[nodiscard]] WEFT_INLINE bool is_plain() const { return stride == 1 && x.is_exact(); }
  [[nodiscard]] WEFT_INLINE Loaded plain_element(const double* value, Index at) const {
    return {{*value, 0}, 0, start + at};
  }

  [[nodiscard]] WEFT_INLINE const double* widened(Index first, Index count, double* buffer) const {
    if (x.type == DataType::float64)
      return Input::pointer_to<double>(x.address) + start + first;
    widen(x, start + first, 1, count, buffer);
    return buffer;
  }

  /// Reads the same cells of the lines that have those starts.
  WEFT_INLINE void widen_across(const Bundle& starts, Index first, Index count, double* to) const {
    widen_bundle({x.address + first * stride * x.element_bytes(), x.type}, starts, stride, count, to);
  }

  template <class Other>
  [[nodiscard]] WEFT_INLINE Reading<Other> with(const Other& other) const {
    return {x, start, stride, other};
  }

  /// A loop that waits for each load leaves a GPU idle. On exact elements, the visitor also sheds the arithmetic of
  /// their errors.
  WEFT_INLINE void each_ahead(const Share& share, const auto& use) const {
    constexpr int ahead = 4;
    Index at = share.begin;
    const Index leap = share.step * stride * x.element_bytes();
    Index address = x.address + (start + at * stride) * x.element_bytes();
#pragma nounroll
    while (x.is_exact() && at + (ahead - 1) * share.step < share.end) {
      double values[ahead];
      x.with_elements([&]<class T>(const T*) WEFT_INLINED {
#pragma unroll
        for (double& value : values) {
          value = Input::widened(*Input::pointer_to<T>(address));
          address += leap;
          detail::make_opaque(address); // or each type would keep an address for each load
        }
      });
      // Between them, neighbouring threads ask for all that a later turn will load.
      if (at + (3 * ahead - 1) * share.step < share.end)
        detail::prefetch(
            reinterpret_cast<const void*>(address + (ahead + ((share.line + share.lane) & (ahead - 1))) * leap));
#pragma unroll
      for (const double value : values) {
        use(visit, Loaded{{value, 0}, 0, start + at * stride}, at);
        at += share.step;
      }
    }
#pragma nounroll
    for (; at < share.end; at += share.step)
      use(visit, element(at), at);
  }

  /// The same for a long visitor that stores. Its turns cannot overlap anyway, so it is compiled once for each case.
  WEFT_INLINE void each_in_turn(const Share& share, const auto& use) const {
    if (!x.is_exact()) [[unlikely]]
      return share.each_alone(*this, use);
    if (share.begin >= share.end)
      return;
    const Index leap = share.step * stride * x.element_bytes();
    Index address = x.address + (start + share.begin * stride) * x.element_bytes();
    std::uint64_t next = x.bits_at(address);
    share.each_prefetched([&](Index turns)
                              WEFT_INLINED { detail::prefetch(reinterpret_cast<const void*>(address + turns * leap)); },
                          [&](Index at) WEFT_INLINED {
                            const double value = x.value_of(next);
                            address += leap;
                            if (at + share.step < share.end)
                              next = x.bits_at(address);
                            use(visit, Loaded{{value, 0}, 0, start + at * stride}, at);
                          });
  }
};

/// A visitor of a line's cells that reads `rows[...].value(at)`. A GPU asks for those some turns before.
template <class Visit, std::size_t Count>
struct Prefetching {
  std::array<StoredElements, Count> rows;
  Visit call;

  WEFT_INLINE void operator()(auto&&... cell) const { [[clang::always_inline]] call(cell...); }

  WEFT_INLINE void each_ahead(const Share& share, const auto& use) const {
    Index current = share.begin;
    share.each_prefetched(
        [&](Index turns) WEFT_INLINED {
          for (const StoredElements& row : rows)
            detail::prefetch(
                reinterpret_cast<const void*>(row.address + (current + turns * share.step) * row.element_bytes()));
        },
        [&](Index at) WEFT_INLINED {
          use(call, at);
          current = at + share.step;
        });
  }
};

template <class Visit, class... Rows>
WEFT_INLINE auto prefetching(const Visit& visit, const Rows&... rows) {
  const auto as_elements = []<class Row>(const Row& row) WEFT_INLINED {
    if constexpr (std::is_pointer_v<Row>)
      return StoredElements{reinterpret_cast<Index>(row)};
    else
      return StoredElements{row};
  };
  return Prefetching<Visit, sizeof...(Rows)>{{as_elements(rows)...}, visit};
}

/// `each_element` for a visitor that reads these packed inputs.
void each_element_of(DynamicExecutor executor, Index count, const auto& visit, const auto&... inputs) {
  each_cell(executor, {1, count}, [visit, inputs...](Index) {
    return prefetching([&visit](Index at) { [[clang::always_inline]] visit(at); }, inputs...);
  });
}

enum class Order : std::uint8_t { any, packed };

/// The host's loops take `double` alone, and so a copy. `by_lines` spares it that, for a caller that reads only by a
/// `Reading`, by `ReadingFactors` or by `lone_value`.
enum class Reads : std::uint8_t { anyhow, by_lines };

/// An operand as an `Input`: where it lies if it can be read there, and else a copy.
class Stored {
public:
  Stored(DynamicExecutor executor, const DynamicOperand& operand, const Precision& precision,
         Order order = Order::packed, Reads reads = Reads::anyhow);

  [[nodiscard]] const Input& input() const { return input_; }
  [[nodiscard]] const std::vector<Index>& strides() const { return strides_; }

  /// Returns the strides under which it repeats to `shape`, whose last axes are its own. Throws if it does not.
  [[nodiscard]] std::vector<Index> strides_for(const char* operation, std::span<const Index> shape) const;

private:
  std::vector<Index> shape_;
  std::vector<Index> strides_;
  std::vector<detail::DynamicTensor> copies_;
  Input input_;
};

/// A line of an operand, of which only the cells from `begin` to before `end` are read. The others count as 0.
struct Stretch {
  Index offset = 0;
  Index begin = 0;
  Index end = 0;
};

/// Packed lines.
struct Gathered {
  Scratch<double> values;
  bool is_widened = false;

  [[nodiscard]] Input input() const {
    Input elements = Input::of(values.data());
    elements.is_widened = is_widened;
    return elements;
  }
};

/// Reads chosen stretches of an operand's last axis. A `Computed` is called for nothing else.
class Gatherer {
public:
  Gatherer(DynamicExecutor executor, const DynamicOperand& operand);

  /// Returns the strides by which to find an offset. An axis of length 1 has stride 0.
  [[nodiscard]] const std::vector<Index>& strides() const { return strides_; }
  [[nodiscard]] bool is_computed() const { return !stored_; }

  /// Reads `stretch_of(line)` for each line.
  template <std::invocable<Index> StretchOf>
  [[nodiscard]] Gathered gather(const Lines& lines, const StretchOf& stretch_of) const {
    const Scratch<Stretch> stretches{executor_, lines.count};
    each_number(executor_, lines.count,
                [to = stretches.data(), stretch_of](Index line) { to[line] = stretch_of(line); });
    return gather(lines, stretches);
  }
  [[nodiscard]] Gathered gather(const Lines& lines, const Scratch<Stretch>& stretches) const;

private:
  DynamicExecutor executor_;
  DynamicOperand operand_;
  std::optional<Stored> stored_;
  std::vector<Index> strides_;
};

/// Returns an operand's values, packed. They have no noise even in a noisy run, as an index has none.
[[nodiscard]] detail::DynamicTensor exact_doubles(DynamicExecutor executor, const DynamicOperand& operand);

/// Waits for those. Throws unless they are whole numbers.
[[nodiscard]] std::vector<Index> whole_numbers(DynamicExecutor executor, const char* operation,
                                               const DynamicOperand& operand);

/// A sum of integers is exact, as on a matrix unit.
inline Hardware hardware_for_sums(const DynamicOperand& x) {
  return detail::is_integer(x.type.type) ? Hardware::matrix_units : Hardware::plain_arithmetic;
}

/// Throws unless an operand has that shape.
void check_shape(const char* operation, const char* name, const DynamicOperand& operand,
                 const std::vector<Index>& shape);

/// Throws unless the starts never fall, and lie from 0 to `total`.
void check_starts(const char* operation, const char* name, const std::vector<Index>& starts, Index total);

/// Gives the first so many elements of a result a value that has no error.
void fill_result(DynamicExecutor executor, const ResultWriter& write, Index count, double value);

WEFT_INLINE void store(const ResultWriter& write, Index at, const Inexact& result) {
  write(at, result.value, result.bound(write.model));
}

} // namespace weft
