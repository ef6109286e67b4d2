// tests/exchange has the round trips with the real package.
#include "catch.hpp"

#include <cstdint>
#include <filesystem>
#include <fstream>
#include <string>
#include <unistd.h>
#include <vector>
import tests.support;
import weft;

using weft::Extent;

namespace {

struct ScratchFile {
  std::filesystem::path path =
      std::filesystem::temp_directory_path() / ("weft-" + std::to_string(getpid()) + ".safetensors");
  ~ScratchFile() { std::filesystem::remove(path); }

  void write(const std::string& header, std::size_t data_bytes, std::uint64_t length = 0) const {
    length = length == 0 ? header.size() : length;
    std::ofstream{path, std::ios::binary} << std::string{reinterpret_cast<const char*>(&length), 8} << header
                                          << std::string(data_bytes, '\2');
  }
};

std::string entry(const char* name, const char* type, const char* shape, const char* offsets) {
  return std::string{"\""} + name + R"(": {"dtype": ")" + type + R"(", "shape": [)" + shape +
         R"(], "data_offsets": [)" + offsets + "]}";
}

} // namespace

TEST_CASE("safetensors keep names, types, shapes and metadata", "[io]") {
  const ScratchFile file;
  weft::Tensor<weft::Float6E3M2, 2> narrow{weft::Layout{Extent{2, 6}, weft::PackedLeftLayout{}}};
  weft::fill_random(narrow, weft::Normal{}, weft::Seed{1});
  const auto fp4 = tests::on_device<weft::Float4E2M1>({1, 6});
  const auto wide = weft::to_host(tests::on_device<double>({1, 2, 3}));
  const std::string odd = "a \"name\"\n\\ é";
  weft::save_safetensors(file.path, {{odd, narrow}, {"fp4", fp4}, {"wide", weft::flip(wide, 0)}}, {{"by", odd}});

  const weft::SafetensorsInfo info = weft::inspect_safetensors(file.path);
  REQUIRE(info.tensors.size() == 3);
  CHECK(info.tensors[1].name == odd);
  CHECK(info.tensors[1].type == weft::DataType::float6_e3m2);
  CHECK(info.tensors[1].shape == std::vector<weft::Index>{2, 6});
  CHECK(info.metadata.at("by") == odd);
  CHECK(weft::compare(weft::load_safetensor<weft::Float6E3M2, 2>(file.path, odd), narrow, weft::Bitwise{}).passed());
  CHECK(tests::to_vector(weft::load_safetensor<double, 1>(file.path, "wide")) == std::vector<double>{3, 2, 1});
  CHECK(tests::to_vector(weft::load_safetensor<std::uint8_t, 1>(file.path, "fp4")) == std::vector<std::uint8_t>{0x72});

  CHECK_REFUSED("holds float64, not float32", weft::load_safetensor<float, 1>(file.path, "wide"));
  CHECK_REFUSED("not of rank 2", weft::load_safetensor<double, 2>(file.path, "wide"));
  CHECK_REFUSED("is called \"Wide\"", weft::load_safetensor<double, 1>(file.path, "Wide"));
  CHECK_REFUSED("is taken", weft::save_safetensors(file.path, {{"a", wide}, {"a", wide}}));
  CHECK_REFUSED("does not end on a byte", weft::save_safetensors(file.path, {{"a", weft::slice(fp4, 0, 0, 1)}}));
  CHECK_REFUSED("that pack returns", weft::save_safetensors(file.path, {{"a", tests::on_device<weft::Int4>({1, 2})}}));
  CHECK_REFUSED("UTF-8", weft::save_safetensors(file.path, {{"\xff", wide}}));
  CHECK(weft::inspect_safetensors(file.path).tensors.size() == 3);
}

TEST_CASE("a damaged safetensors file is refused before any allocation", "[io]") {
  const ScratchFile file;
  const auto load = [&](const std::string& header, std::size_t data_bytes, std::uint64_t length = 0) {
    file.write(header, data_bytes, length);
    return weft::load_safetensor<std::uint8_t, 1>(file.path, "a");
  };
  const std::string a = entry("a", "U8", "4", "0, 4");
  CHECK(load("{" + entry("b", "F3", "8", "4, 7") + ", \"__metadata__\": null, " + a + "}  ", 7).numel() == 4);
  CHECK(!weft::inspect_safetensors(file.path).tensors[1].type);
  CHECK_REFUSED("overlaps", load("{" + a + ", " + entry("b", "U8", "4", "3, 7") + "}", 7));
  CHECK_REFUSED("after a gap", load("{" + a + ", " + entry("b", "U8", "4", "5, 9") + "}", 9));
  CHECK_REFUSED("two tensors called", load("{" + a + ", " + entry("a", "U8", "4", "4, 8") + "}", 8));
  CHECK_REFUSED("is truncated", load("{" + a + "}", 3));
  CHECK_REFUSED("belongs to nothing", load("{" + a + "}", 5));
  CHECK_REFUSED("is truncated", load("{" + entry("a", "U8", "1000000000000000", "0, 1000000000000000") + "}", 4));
  CHECK_REFUSED("do not fit the shape", load("{" + entry("a", "U8", "5", "0, 4") + "}", 4));
  CHECK_REFUSED("overflows", load("{" + entry("a", "U8", "4294967296, 4294967296", "0, 0") + "}", 0));
  for (const char* const shape : {"-4", "4.0", "\"4\"", "[4]", "18446744073709551615"})
    CHECK_REFUSED("not a whole number", load("{" + entry("a", "U8", shape, "0, 4") + "}", 4));
  CHECK_REFUSED("past the limit", load("{}", 0, 100'000'001));
  CHECK_REFUSED("inside its header", load("{}", 0, 99));
  CHECK_REFUSED("not JSON", load("{" + a, 4));
  CHECK_REFUSED("not one JSON object", load("[]", 0));
  CHECK_REFUSED("not one JSON object", load("{" + a + "}" + '\0' + "more", 4));
  CHECK_REFUSED("a field twice", load(R"({"a": {"dtype": "I8", )" + a.substr(6) + "}", 4));
  CHECK_REFUSED("not an object", load("{\"a\": 1}", 0));
  CHECK_REFUSED("other than text", load(R"({"__metadata__": {"a": 1}})", 0));
  CHECK_REFUSED("too long an entry", load(R"({"a": {"shape": )" + std::string(100'000, '['), 0));
}
