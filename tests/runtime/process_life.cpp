// What can only be seen from outside a process: objects that outlive main, and life after a kernel fault.
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <optional>
#include <string_view>
#include <vector>
import weft;

namespace {

// Made before the runtime starts, so destroyed after it has shut down.
std::optional<weft::MemoryPool<weft::DeviceResource>> pool;
std::optional<weft::Stream> stream;
std::optional<weft::Event> event;
std::optional<weft::Tensor<float, 1>> tensor;
std::vector<int, weft::PinnedHostMemoryAllocator<int>> pinned;

void leave_work_pending() {
  const weft::ScopedStream scope{stream.emplace()};
  weft::fill_tensor(tensor.emplace(weft::Extent{1 << 20}, pool.emplace()), [](const auto& index) { return index[0]; });
  weft::current_stream().record(event.emplace());
  pinned.resize(1000);
}

bool reports_a_fault() {
  if (weft::Gpu::name == "amd") // its runtime aborts before 7.0, and later too with core dumps on
    std::signal(SIGABRT, [](int) { std::_Exit(0); });
  const weft::Stream own;
  weft::Tensor<int, 1> victim{weft::Extent{4}};
  weft::tensor_foreach(own, victim.shape(), [](const auto& index) { weft::check(index[0] != 3, "planted"); });
  const weft::Status status = weft::try_call([&] { own.synchronize(); }).status();
  std::puts(status.message().c_str());
  return status.code() == weft::ErrorCode::kernel_fault;
}

} // namespace

int main(int argc, char** argv) {
  if (weft::device_count() == 0)
    return 4;
  leave_work_pending();
  return argc > 1 && std::string_view{argv[1]} == "fault" && !reports_a_fault() ? 1 : 0;
}
