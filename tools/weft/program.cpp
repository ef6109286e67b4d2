// Looks into a program's ELF file for how it was linked.
#include "commands.hpp"

#include <elf.h>

#include <algorithm>
#include <cstring>
#include <format>
#include <fstream>

namespace weft::command {
namespace {

class ElfFile {
public:
  explicit ElfFile(const std::filesystem::path& path)
      : file_{path, std::ios::binary}, size_{std::filesystem::file_size(path)} {
    const std::vector<Elf64_Ehdr> header = read<Elf64_Ehdr>(0, sizeof(Elf64_Ehdr));
    if (header.empty() || std::memcmp(header[0].e_ident, ELFMAG, SELFMAG) != 0)
      return; // a script, whose children may be CUDA programs
    sections_ = read<Elf64_Shdr>(header[0].e_shoff, header[0].e_shnum * sizeof(Elf64_Shdr));
    section_names_ = header[0].e_shstrndx;
  }

  [[nodiscard]] bool has_section(std::string_view name) {
    return std::ranges::any_of(
        sections_, [&](const Elf64_Shdr& section) { return string_at(section_names_, section.sh_name) == name; });
  }

  [[nodiscard]] std::vector<std::string> needed_libraries() {
    std::vector<std::string> names;
    for (const Elf64_Shdr& section : sections_)
      if (section.sh_type == SHT_DYNAMIC)
        for (const Elf64_Dyn& entry : read<Elf64_Dyn>(section.sh_offset, section.sh_size))
          if (entry.d_tag == DT_NEEDED)
            names.push_back(string_at(section.sh_link, entry.d_un.d_val));
    return names;
  }

private:
  /// Returns nothing for what lies past the file's end.
  template <class T>
  std::vector<T> read(std::uint64_t offset, std::uint64_t bytes) {
    std::vector<T> values(offset <= size_ && bytes <= size_ - offset ? bytes / sizeof(T) : 0);
    file_.clear();
    file_.seekg(static_cast<std::streamoff>(offset))
        .read(reinterpret_cast<char*>(values.data()), static_cast<std::streamsize>(values.size() * sizeof(T)));
    return values;
  }

  std::string string_at(std::size_t section, std::uint64_t offset) {
    std::string text;
    file_.clear();
    if (section < sections_.size())
      std::getline(file_.seekg(static_cast<std::streamoff>(sections_[section].sh_offset + offset)), text, '\0');
    return text;
  }

  std::ifstream file_;
  std::uint64_t size_;
  std::vector<Elf64_Shdr> sections_;
  std::size_t section_names_ = 0;
};

} // namespace

void check_linking(const std::filesystem::path& program) {
  ElfFile file{program};
  const std::vector<std::string> needed = file.needed_libraries();
  const auto runtime =
      std::ranges::find_if(needed, [](const std::string& name) { return name.starts_with("libcudart.so"); });
  if (runtime != needed.end() && *runtime != "libcudart.so.13")
    throw std::runtime_error{
        std::format("{} needs {}, and weft stands in for CUDA 13. Build it with that nvcc, or give weft the source.",
                    program.string(), *runtime)};
  if (runtime == needed.end() && file.has_section(".hip_fatbin"))
    throw std::runtime_error{
        std::format("{} holds AMD's machine code, which weft cannot run. Give weft the source.", program.string())};
  if (runtime == needed.end() && file.has_section(".nv_fatbin"))
    throw std::runtime_error{std::format(
        "{} has the CUDA runtime linked in, so weft cannot stand in for it. Add -cudart shared to nvcc's flags, or "
        "-DCMAKE_CUDA_RUNTIME_LIBRARY=Shared to CMake's.",
        program.string())};
}

} // namespace weft::command
