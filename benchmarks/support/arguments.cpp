#include "arguments.hpp"

#include <CLI/CLI.hpp>

#include <iostream>

int benchmarks::run(int argc, char** argv, const char* description, std::initializer_list<Argument> arguments,
                    const std::function<void()>& benchmark) {
  CLI::App parser{description};
  for (const Argument& argument : arguments)
    std::visit(
        [&]<class T>(T* value) {
          if constexpr (std::is_same_v<T, bool>)
            parser.add_flag(argument.name, *value, argument.help);
          else
            parser.add_option(argument.name, *value, argument.help)->capture_default_str();
        },
        argument.value);
  CLI11_PARSE(parser, argc, argv);

  try {
    std::cout << std::unitbuf;
    benchmark();
    return 0;
  } catch (const std::exception& error) {
    std::cerr << "error: " << error.what() << '\n';
    return 1;
  }
}
