// Stands between Ninja and Clang, and adds a GPU's passes to a compile: `weft_launcher NAME=VALUE... -- COMMAND...`.
#include "routes.hpp"

#include <algorithm>
#include <iostream>
#include <map>
#include <variant>

namespace weft::launcher {

Settings Settings::parse(std::span<char* const> words) {
  Settings all;
  const std::map<std::string_view, std::variant<std::string*, fs::path*>> fields = {
      {"route", &all.route},
      {"compiler", &all.compiler},
      {"waves", &all.waves},
      {"architectures", &all.architectures},
      {"gpu_flags", &all.gpu_flags},
      {"cuda", &all.cuda},
      {"rocm", &all.rocm},
      {"device_libraries", &all.device_libraries},
      {"headers", &all.headers},
      {"machine", &all.machine},
      {"machine_source", &all.machine_source},
      {"link_script", &all.link_script},
      {"cmake", &all.cmake},
      {"ninja", &all.ninja},
      {"ninja_file", &all.ninja_file},
      {"prefix_path", &all.prefix_path},
      {"nvcc", &all.nvcc},
      {"revision", &all.revision}};
  for (const std::string_view word : words) {
    const std::size_t sign = word.find('=');
    const auto field = fields.find(word.substr(0, sign));
    if (sign == std::string_view::npos || field == fields.end())
      throw std::runtime_error{"the launcher has no setting " + std::string{word}};
    std::visit([&](auto* value) { *value = word.substr(sign + 1); }, field->second);
  }
  return all;
}

} // namespace weft::launcher

int main(int argc, char** argv) try {
  using namespace weft::launcher;
  char** const separator = std::find(argv + 1, argv + argc, std::string_view{"--"});
  if (argv + argc - separator < 2)
    throw std::runtime_error{"usage: weft_launcher NAME=VALUE... -- COMMAND..."};
  const Settings settings = Settings::parse({argv + 1, separator});
  const Words words(separator + 1, argv + argc);
  const Command command{words, settings.compiler};
  if (command.has("-DWEFT_NO_KERNELS") || command.source.ends_with("cmake_pch.hxx.cxx"))
    return run(words);
  if (settings.route == "cuda" || settings.route == "hip")
    return compile_for_gpu(settings, command);
  if (settings.route == "twins")
    return compile_twins(settings, command);
  const std::optional<int> status = compile_for_machine(settings, command);
  return status ? *status : run(words);
} catch (const std::exception& error) {
  std::cerr << "weft: error: " << error.what() << '\n';
  return 1;
}
