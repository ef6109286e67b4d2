// The C++ side of the Python tests of .npy files: loads each, and saves it again.
#include <cstdio>
#include <exception>
#include <filesystem>
import weft;

namespace {

/// Saves a file again, with whatever type it holds.
template <std::size_t Rank>
void round_trip(const std::filesystem::path& path) {
  weft::detail::visit_data_type(weft::inspect_npy(path).type,
                                [&]<class T>(T) { weft::save_npy(path, weft::load_npy<T, Rank>(path)); });
}

} // namespace

int main(int argc, char** argv) try {
  for (int at = 1; at < argc; ++at) {
    if (weft::inspect_npy(argv[at]).shape.empty())
      round_trip<0>(argv[at]);
    else
      round_trip<2>(argv[at]);
  }
} catch (const std::exception& error) {
  std::puts(error.what());
  return 1;
}
