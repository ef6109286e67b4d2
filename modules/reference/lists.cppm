// Options that are lists of numbers, which a kernel has in a tensor.
export module weft.reference:lists;
import weft.prelude.standard;
import weft.algorithm;
import weft.kernel;
import :operands;

export namespace weft {

namespace detail {
/// They take a view of the list's rank, and wait.
void read_list(DynamicExecutor executor, const DynamicView& view, std::vector<Index>& list);
void read_list(DynamicExecutor executor, const DynamicView& view, std::vector<double>& list);
void read_list(DynamicExecutor executor, const DynamicView& view, std::vector<std::vector<Index>>& list);

/// Throws unless each is a whole number.
[[nodiscard]] std::vector<Index> as_indices(const char* operation, std::span<const double> values);
} // namespace detail

/// A `std::vector` that can also be made of a tensor, from any space. It copies the elements at once.
template <class T>
struct List : std::vector<T> {
  using std::vector<T>::vector;

  List() = default;
  List(std::vector<T> elements) : std::vector<T>(std::move(elements)) {}

  template <detail::RealTensor X>
  List(const X& tensor) {
    static_assert(detail::tensor_rank<const X> == (std::integral<T> || std::floating_point<T> ? 1 : 2),
                  "a list has rank 1, and a table of pages 2");
    const auto executor = detail::reference_executor<X>();
    detail::prepare(executor, tensor);
    detail::read_list(executor, detail::dynamic_view(tensor.view()), *this);
  }
};

} // namespace weft
