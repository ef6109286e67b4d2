#pragma once
#include <cstdint>
#include <functional>
#include <initializer_list>
#include <string>
#include <variant>

namespace benchmarks {

/// A flag if it sets a `bool`, and positional if its name has no dashes.
struct Argument {
  const char* name;
  std::variant<bool*, std::uint64_t*, std::string*> value;
  const char* help;
};

/// Parses the command line and runs the benchmark. Returns the exit status, having printed any error.
int run(int argc, char** argv, const char* description, std::initializer_list<Argument> arguments,
        const std::function<void()>& benchmark);

} // namespace benchmarks
