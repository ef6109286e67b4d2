// Compiles as it stands. With MISTAKE set to a number, one line changes, and the error must say why.
#include <array>
#include <cstddef>
#include <vector>
import weft.catch2;

namespace {

struct Resource {
  using Space = weft::HostSpace;
  static void* allocate(std::size_t bytes, std::size_t alignment);
#if MISTAKE == 1 // HasNoexceptDeallocate
  static void deallocate(void* pointer, std::size_t bytes, std::size_t alignment);
#else
  static void deallocate(void* pointer, std::size_t bytes, std::size_t alignment) noexcept;
#endif
};
static_assert(weft::MemoryResource<Resource>);

#if MISTAKE == 2 // must be trivially copyable
using Table = std::vector<int>;
#elif MISTAKE == 3 // may capture at most 3 KiB
using Table = std::array<int, 1000>;
#else
using Table = std::array<int, 10>;
#endif

} // namespace

void use(weft::Tensor<int, 1>& device, weft::Tensor<int, 1, weft::HostSpace>& host) {
  weft::tensor_foreach(device.shape(),
                       [view = device.view(), table = Table{}](const auto& at) { view[at] = table[0]; });
#if MISTAKE == 4 // cannot touch a host tensor
  weft::clear_tensor_buffer(weft::current_stream(), host);
#elif MISTAKE == 5  // OwningTensor
  auto view = host.view();
  weft::clear_tensor_buffer(view);
#elif MISTAKE == 6  // AccessibleFrom
  device[0] = 1;
#elif MISTAKE == 7  // Strided
  host[0] = weft::flip(weft::to_host(device), 0)[0];
#elif MISTAKE == 8  // takes input tensors, then a writable output
  weft::transform_tensor(host, [](int x) { return x; }, host);
#elif MISTAKE == 9  // not a number
  static_cast<void>(weft::IsCloseTo(host, 1e-3));
#elif MISTAKE == 10 // host_view makes a view
  static_cast<void>(weft::IsEqualTo(std::vector{1}));
#else
  weft::transform_tensor(host, host, [](int x) { return x; });
  static_cast<void>(weft::IsCloseTo(host, weft::Tolerance{.absolute = 1e-3}));
  weft::clear_tensor_buffer(host);
  host[0] = weft::flip(host, 0)[0];
#endif
}
