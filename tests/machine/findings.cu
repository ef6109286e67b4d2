// Without arguments it lists each case with its bug. With `NAME right` or `NAME buggy` it runs one.
#include "cases.hpp"

int main(int argc, char** argv) {
  for (const auto& [name, one] : cases())
    if (argc < 3)
      std::printf("%s\t%s\t%s\n", name.c_str(), one.finding, one.advice);
    else if (name == argv[1])
      (std::string{argv[2]} == "right" ? one.right : one.buggy)();
  return cudaDeviceSynchronize() == cudaSuccess ? 0 : 3;
}
