#include "catch.hpp"

#include <dlpack/dlpack.h>
#include <experimental/mdspan>

#include <cmath>
#include <csignal>
#include <cstdint>
#include <filesystem>
#include <format>
#include <fstream>
#include <locale>
#include <numeric>
#include <sstream>
#include <sys/resource.h>
#include <unistd.h>
#include <utility>
#include <vector>
import tests.support;
import weft;

using weft::Extent;
using weft::Layout;
namespace stdex = std::experimental;

namespace {

struct Folder {
  std::filesystem::path path = std::filesystem::temp_directory_path() / std::format("weft-test-{}", getpid());
  std::filesystem::path file = path / "array.npy";
  Folder() { std::filesystem::create_directories(path); }
  ~Folder() {
    std::error_code ignored;
    std::filesystem::remove_all(path, ignored);
  }

  const std::filesystem::path& write(char version, const std::string& header, const std::string& data = {}) const {
    const auto length = static_cast<std::uint32_t>(header.size());
    std::ofstream{file} << "\x93NUMPY" << version << '\0'
                        << std::string{reinterpret_cast<const char*>(&length), version == 1 ? 2U : 4U} << header
                        << data;
    return file;
  }
};

weft::Tensor<int, 2> counting(weft::Index rows, weft::Index columns) {
  weft::Tensor<int, 2> tensor{Extent{rows, columns}};
  weft::fill_tensor_buffer(tensor, [](weft::Index offset) { return offset; });
  return tensor;
}

} // namespace

TEST_CASE("tensors print as NumPy prints them", "[io]") {
  const auto small = counting(2, 6);
  CHECK(std::format("{}", weft::reshape(small, Extent{2, 2, 3})) ==
        "[[[ 0  1  2]\n  [ 3  4  5]]\n\n [[ 6  7  8]\n  [ 9 10 11]]]");
  CHECK((std::ostringstream{} << counting(2, 600)).str() ==
        "[[   0    1    2 ...  597  598  599]\n [ 600  601  602 ... 1197 1198 1199]]");
  const weft::Half reals[] = {1, -0.1, 500, NAN};
  CHECK(weft::to_string(weft::host_view(reals, Layout{Extent{4}})) == "[  1.   -0.1 500.    nan]");
  CHECK(weft::to_string(weft::host_view(reals, Layout{Extent{0}})) == "[]");
}

TEST_CASE("a layout prints as a table and as a picture", "[io]") {
  const Layout layout{Extent{2, 3}, weft::Strides{1, 5}};
  CHECK(weft::offset_table(layout) == "(2,3):(1,5)\n      0  1  2\n 0 |  0  5 10\n 1 |  1  6 11\n");
  const std::string svg =
      weft::layout_svg(weft::SwizzledLayout{weft::NestedLayout{layout}, weft::Swizzle{1, 0, 1}}, {2, 2});
  CHECK(svg.starts_with("<svg"));
  CHECK(svg.find(">7</text>") != std::string::npos);
  CHECK(svg.find("#fdbf6f") != std::string::npos);
}

TEST_CASE("a .npy header may be of any version, spacing, key order and byte order", "[io]") {
  const Folder folder;
  for (const char version : {'\1', '\2', '\3'}) {
    folder.write(version, "{ \"shape\":(2L ,),\n'fortran_order' : True,'descr':'>i4'}  \n", {"\0\0\0\7\0\0\0\11", 8});
    CHECK(weft::inspect_npy(folder.file).type == weft::DataType::int32);
    CHECK(tests::to_vector(weft::load_npy<int, 1>(folder.file)) == std::vector{7, 9});
  }
  CHECK_REFUSED("array.npy: it holds int32, not float32", weft::load_npy<float, 1>(folder.file));
  CHECK_REFUSED("not of rank 2", weft::load_npy<int, 2>(folder.file));
}

TEST_CASE("a .npy file of bfloat that version 0.1 saved opens", "[io]") {
  const Folder folder;
  folder.write('\1',
               std::format("{:117}\n", "{'descr': [('bfloat16', '<u2')], 'fortran_order': False, 'shape': (2,), }"),
               "\x80\x3f\x20\xc0");
  const weft::NpyInfo info = weft::inspect_npy(folder.file);
  CHECK((info.type == weft::DataType::bfloat16 && !info.fortran_order && !info.big_endian && !info.untyped));
  const auto values = weft::load_npy<weft::BFloat16, 1>(folder.file);
  CHECK((values.numel() == 2 && values[0] == 1 && values[1] == -2.5));
}

TEST_CASE("a path with a NUL names no file", "[io]") {
  const Folder folder;
  const std::string path = folder.file.string() + '\0' + "more";
  CHECK_REFUSED("has a NUL", weft::save_npy(path, tests::on_device<int>({1})));
  CHECK_FALSE(std::filesystem::exists(folder.file));
  CHECK_REFUSED("has a NUL", weft::inspect_npy(path));
  CHECK_REFUSED("has a NUL", weft::inspect_safetensors(path));
}

TEST_CASE("a .npy file of one-byte floats holds E5M2", "[io]") {
  const Folder folder;
  folder.write(1, "{'descr': '<f1', 'fortran_order': False, 'shape': (3,)}", "\x3c\x40\x42");
  CHECK(weft::inspect_npy(folder.file).type == weft::DataType::float8_e5m2);
  CHECK(weft::to_string(weft::load_npy<weft::Float8E5M2, 1>(folder.file)) == "[1. 2. 3.]");
  CHECK(weft::load_npy<std::uint8_t, 1>(folder.file)[0] == 0x3c);
  CHECK_REFUSED("it holds float8_e5m2, not float8_e4m3fn", weft::load_npy<weft::Float8E4M3, 1>(folder.file));
}

TEST_CASE("a bad .npy file is refused with its cause", "[io]") {
  const Folder folder;
  const auto with = [&](const char* type, const char* shape) {
    return folder.write(2, std::format("{{'descr': {}, 'fortran_order': False, 'shape': {}}}", type, shape), "1234");
  };
  CHECK_REFUSED("truncated", weft::inspect_npy(with("'<f4'", "(2,)")));
  CHECK_REFUSED("truncated", weft::inspect_npy(with("'<f4'", "(4294967296, 4294967296)")));
  CHECK_REFUSED("a length from 0", weft::inspect_npy(with("'<f4'", "(-1,)")));
  CHECK_REFUSED("Python objects", weft::inspect_npy(with("'|O'", "(1,)")));
  CHECK_REFUSED("structured", weft::inspect_npy(with("[('x', '<f4')]", "(1,)")));
  CHECK_REFUSED("the limit is 1048576", weft::inspect_npy(folder.write(2, std::string((1 << 20) + 1, ' '))));
  CHECK_REFUSED("No such file", weft::inspect_npy(folder.path / "missing.npy"));
}

TEST_CASE("saving ignores the locale, and a failure leaves the old file whole", "[io]") {
  struct Commas : std::numpunct<char> {
    [[nodiscard]] std::string do_grouping() const override { return "\3"; }
  };
  const Folder folder;
  const std::locale before = std::locale::global({std::locale::classic(), new Commas});
  weft::save_npy(folder.file, counting(1000, 2));
  std::locale::global(before);

  rlimit limit{};
  getrlimit(RLIMIT_FSIZE, &limit);
  const rlimit small{1000, limit.rlim_max};
  const auto larger = weft::to_host(counting(100, 100));
  static_cast<void>(std::signal(SIGXFSZ, SIG_IGN));
  setrlimit(RLIMIT_FSIZE, &small);
  const std::string failure = tests::error_of([&] { weft::save_npy(folder.file, larger); });
  setrlimit(RLIMIT_FSIZE, &limit);
  CHECK(failure.find("File too large") != std::string::npos);
  CHECK(weft::load_npy<int, 2>(folder.file)[{999, 1}] == 1999);
  CHECK(std::distance(std::filesystem::directory_iterator{folder.path}, {}) == 1);
}

TEST_CASE("DLPack passes a tensor on without a copy, and frees it once", "[io]") {
  weft::TrackingResource tracking{weft::default_resource()};
  weft::Tensor<int, 2> tensor{Layout{Extent{2, 3}, weft::PackedLeftLayout{}}, tracking};
  const int* const address = tensor.data();
  DLManagedTensorVersioned* const lent = weft::to_dlpack(std::as_const(tensor).view());
  CHECK_REFUSED("read-only", weft::DlpackTensor<int, 2>{lent});
  lent->deleter(lent);

  DLManagedTensorVersioned* const given = weft::to_dlpack(std::move(tensor));
  CHECK_REFUSED("wanted float32", weft::DlpackTensor<float, 2>{given});
  CHECK_REFUSED("wanted device type", weft::DlpackTensor<int, 2, weft::HostSpace>{given});
  {
    const weft::DlpackTensor<int, 2> taken{given};
    CHECK(taken.data() == address);
    CHECK(taken.strides() == weft::Strides{1, 2});
    CHECK(tracking.statistics().live_blocks == 1);
  }
  CHECK(tracking.statistics().live_blocks == 0);
}

TEST_CASE("views convert to and from mdspan", "[io]") {
  using Plane = stdex::dextents<int, 2>;
  int values[6] = {0, 1, 2, 3, 4, 5};
  const auto turned = weft::transpose(weft::from_mdspan<weft::HostSpace>(stdex::mdspan<int, Plane>{values, 2, 3}));
  CHECK(turned[{2, 1}] == 5);
  CHECK(weft::to_mdspan<stdex::mdspan<int, Plane, stdex::layout_stride>>(turned)(1, 1) == 4);
  CHECK(weft::to_mdspan<stdex::mdspan<int, Plane, stdex::layout_left>>(turned)(2, 0) == 2);
  CHECK_REFUSED("use layout_stride", weft::to_mdspan<stdex::mdspan<int, Plane>>(turned));
}

TEST_CASE("DLPack passes the types of under a byte, packed or not, and takes the unversioned struct", "[io]") {
  std::vector<weft::Float4E2M1> values{1, 6, 0, 0, -6, 3, 0, 0};
  DLManagedTensorVersioned* const lent = weft::to_dlpack(weft::host_view(values.data(), Layout{Extent{2, 4}}));
  CHECK(lent->dl_tensor.dtype.code == 17);
  CHECK(lent->dl_tensor.dtype.bits == 4);
  CHECK(lent->flags == 1 << 2);
  int deletions = 0;
  DLManagedTensor unversioned{lent->dl_tensor, &deletions,
                              [](DLManagedTensor* self) { ++*static_cast<int*>(self->manager_ctx); }};
  const weft::DlpackTensor<weft::Float4E2M1, 2, weft::HostSpace> back{lent};
  CHECK(back[{1, 0}] == -6);

  using Bytes = weft::DlpackTensor<std::uint8_t, 2, weft::HostSpace>;
  CHECK_REFUSED("are packed", weft::DlpackTensor<weft::Float4E2M1, 2, weft::HostSpace>{&unversioned});
  CHECK(deletions == 0);
  CHECK(Bytes{&unversioned}.layout() == Layout{Extent{2, 2}});
  unversioned.dl_tensor.dtype.lanes = 2; // as PyTorch has it
  CHECK(Bytes{&unversioned}.layout() == Layout{Extent{2, 4}});
  CHECK(deletions == 2);
}

TEST_CASE("a negative stride keeps its sign through DLPack", "[io]") {
  std::vector<int> values{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11};
  const auto turned = weft::transpose(weft::flip(weft::host_view(values.data(), Layout{Extent{3, 4}}), 1));
  const weft::DlpackTensor<int, 2, weft::HostSpace> back{weft::to_dlpack(turned)};
  const auto address = [&](weft::Index row, weft::Index column) {
    return reinterpret_cast<const char*>(&back[{row, column}]);
  };
  CHECK(address(1, 0) - address(0, 0) == -4);
  CHECK(address(0, 1) - address(0, 0) == 16);
  CHECK(tests::to_vector(back) == std::vector{3, 7, 11, 2, 6, 10, 1, 5, 9, 0, 4, 8});
}
