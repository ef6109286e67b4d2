#include "cupti_peer.hpp"

#include <cstddef>
#include <cstdint>
#include <cupti.h>
#include <stdexcept>
#include <string>
#include <utility>

namespace benchmarks {
namespace {

using KernelRecord = CUpti_ActivityKernel4; // later records begin as this one does
constexpr std::size_t buffer_words = 1 << 17;

std::vector<double> durations;

void check(CUptiResult result) {
  if (result != CUPTI_SUCCESS)
    throw std::runtime_error{"CUPTI failed with code " + std::to_string(result)};
}

void lend_buffer(std::uint8_t** buffer, std::size_t* bytes, std::size_t* most_records) {
  *buffer = reinterpret_cast<std::uint8_t*>(new std::uint64_t[buffer_words]);
  *bytes = buffer_words * sizeof(std::uint64_t);
  *most_records = 0;
}

void read_buffer(CUcontext /*context*/, std::uint32_t /*stream*/, std::uint8_t* buffer, std::size_t /*bytes*/,
                 std::size_t valid_bytes) {
  for (CUpti_Activity* record = nullptr; cuptiActivityGetNextRecord(buffer, valid_bytes, &record) == CUPTI_SUCCESS;) {
    const auto* const kernel = reinterpret_cast<const KernelRecord*>(record);
    durations.push_back(1e-9 * static_cast<double>(kernel->end - kernel->start));
  }
  delete[] reinterpret_cast<std::uint64_t*>(buffer);
}

} // namespace

std::vector<double> cupti_durations(const std::function<void()>& launch) {
  check(cuptiActivityRegisterCallbacks(lend_buffer, read_buffer));
  check(cuptiActivityEnable(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL));
  launch();
  check(cuptiActivityFlushAll(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED));
  check(cuptiActivityDisable(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL));
  return std::exchange(durations, {});
}

} // namespace benchmarks
