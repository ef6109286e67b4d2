// Helpers of the emulator's tests. Include this after importing tests.support and weft.
#pragma once

namespace tests {

/// Returns what the kernels launched so far have been found to do.
inline std::string findings() { return error_of(weft::synchronize); }

/// Sets the emulation's options until the scope ends.
class ScopedEmulation {
public:
  explicit ScopedEmulation(const weft::EmulationOptions& options) { weft::set_emulation_options(options); }
  ScopedEmulation(const ScopedEmulation&) = delete;
  ScopedEmulation& operator=(const ScopedEmulation&) = delete;
  ~ScopedEmulation() { weft::set_emulation_options(before_); }

private:
  weft::EmulationOptions before_ = weft::emulation_options();
};

} // namespace tests
