// Without arguments it lists each case with its bug. With `NAME right` or `NAME buggy` it runs one.
#include "cases.hpp"

int main(int argc, char** argv) {
  for (const auto& [name, one] : cases())
    if (argc < 3)
      std::printf("%s %s\n", name.c_str(), one.finding);
    else if (name == argv[1])
      (std::string{argv[2]} == "right" ? one.right : one.buggy)();
  return cudaDeviceSynchronize() == cudaSuccess ? 0 : 3;
}
