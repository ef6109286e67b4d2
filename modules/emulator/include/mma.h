// wmma on half and bfloat. 32 lanes hold a matrix, each a run of its elements in row-major order.
#pragma once
#include "cuda_bf16.h"

namespace nvcuda::wmma {

struct matrix_a;
struct matrix_b;
struct accumulator;
struct row_major;
struct col_major;
enum layout_t { mem_row_major, mem_col_major };

template <class Use, int M, int N, int K, class T, class Layout = void>
struct fragment {
  static_assert(M * N == 256 && K == 16 && (M == 8 || M == 16 || M == 32) &&
                    (std::is_same_v<T, __half> ||
                     std::is_same_v<T, std::conditional_t<std::is_same_v<Use, accumulator>, float, __nv_bfloat16>>),
                "weft emulates wmma only on half and bfloat, in the shapes 16x16x16, 32x8x16 and 8x32x16");

  using element_type = T;
  static constexpr int rows = std::is_same_v<Use, matrix_b> ? K : M;
  static constexpr int columns = std::is_same_v<Use, matrix_a> ? K : N;
  static constexpr int num_elements = rows * columns / 32;
  static constexpr int num_storage_elements = num_elements;

  T x[num_elements];
};

} // namespace nvcuda::wmma

namespace weft::emulator {

inline Lanes matrix_lanes() { return Lanes{0xffff'ffff} << (own_lane() & 32); }

/// Calls `move(element of the fragment, element in memory)`. The lanes meet before and after.
template <class Fragment, class T>
void move_matrix(Fragment& fragment, T* memory, unsigned stride, bool is_row_major, auto move) {
  weft_emulator_require_aligned((reinterpret_cast<std::uintptr_t>(memory) | stride * sizeof(T)) % 16 == 0);
  __syncwarp(matrix_lanes());
  for (int element = 0; element < Fragment::num_elements; ++element) {
    const std::size_t position = own_lane() % 32 * Fragment::num_elements + element;
    const std::size_t row = position / Fragment::columns;
    const std::size_t column = position % Fragment::columns;
    move(fragment.x[element], memory[is_row_major ? row * stride + column : column * stride + row]);
  }
  __syncwarp(matrix_lanes());
}

} // namespace weft::emulator

namespace nvcuda::wmma {

template <class Fragment>
void fill_fragment(Fragment& matrix, const typename Fragment::element_type& value) {
  for (auto& element : matrix.x)
    element = value;
}

template <class Use, int M, int N, int K, class T, class Layout>
void load_matrix_sync(fragment<Use, M, N, K, T, Layout>& matrix, const T* memory, unsigned stride,
                      layout_t layout = std::is_same_v<Layout, row_major> ? mem_row_major : mem_col_major) {
  weft::emulator::move_matrix(matrix, memory, stride, layout == mem_row_major, [](T& own, T stored) { own = stored; });
}

template <int M, int N, int K, class T>
void store_matrix_sync(T* memory, const fragment<accumulator, M, N, K, T>& matrix, unsigned stride, layout_t layout) {
  weft::emulator::move_matrix(matrix, memory, stride, layout == mem_row_major, [](T own, T& stored) { stored = own; });
}

template <int M, int N, int K, class D, class T, class LayoutA, class LayoutB, class C>
void mma_sync(fragment<accumulator, M, N, K, D>& d, const fragment<matrix_a, M, N, K, T, LayoutA>& a,
              const fragment<matrix_b, M, N, K, T, LayoutB>& b, const fragment<accumulator, M, N, K, C>& c) {
  const auto copy = [](const auto& from, auto& to, int count) {
    for (int element = 0; element < count; ++element)
      to[element] = static_cast<float>(from[element]);
  };
  weft::emulator::MatrixShare share{M, N, K};
  copy(a.x, share.a, a.num_elements);
  copy(b.x, share.b, b.num_elements);
  copy(c.x, share.sums, c.num_elements);
  wave_operation(weft::emulator::Operation::multiply_matrices, weft::emulator::matrix_lanes(),
                 reinterpret_cast<std::uintptr_t>(&share));
  copy(share.sums, d.x, d.num_elements);
}

} // namespace nvcuda::wmma
