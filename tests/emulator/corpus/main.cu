// Runs the corpus on a GPU, for on_gpu.py. Without arguments it lists each kernel with its digest and its bug.
// With `NAME right` or `NAME buggy` it runs one.
#include "corpus.hpp"

#include <cinttypes>
#include <cstdio>
#include <cstdlib>

int main(int argc, char** argv) {
  const auto wait = [] {
    if (cudaDeviceSynchronize() != cudaSuccess || cudaGetLastError() != cudaSuccess)
      std::exit(1);
  };
  for (const corpus::Entry& entry : corpus::entries())
    if (argc < 3)
      std::printf("%s %016" PRIx64 " %d %s\n", entry.name, corpus::digest_of(entry.right, wait), entry.wave,
                  entry.finding);
    else if (std::string{argv[1]} == entry.name)
      corpus::digest_of(std::string{argv[2]} == "right" ? entry.right : entry.buggy, wait);
}
