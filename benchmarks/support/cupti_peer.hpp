// NVIDIA's CUPTI, by which profilers learn when a kernel began and ended.
#pragma once
#include <functional>
#include <vector>

namespace benchmarks {

/// Returns the seconds of each kernel that `launch` runs. It must wait for them.
std::vector<double> cupti_durations(const std::function<void()>& launch);

} // namespace benchmarks
