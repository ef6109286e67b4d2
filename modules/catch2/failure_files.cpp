// Any number of processes and programs may save into one folder at once, and no two names of cases are sure to give two
// names of files. So a path is claimed by creating its picture's file, which only one of them can do.
module;
#include <cctype>
#include <cerrno>
#include <fcntl.h>
#include <unistd.h>
module weft.catch2;
import weft.prelude.standard;
import :failure_files;

namespace weft {
namespace {

constexpr int most_failures_per_case = 1000;

struct FailureFiles {
  static FailureFiles& instance() {
    static auto* const files = new FailureFiles;
    return *files;
  }

  std::mutex mutex;
  std::filesystem::path folder;
  std::string stem;
  int saved = 0;       ///< By the running case.
  int last_number = 0; ///< The stem is known to be taken with each number up to this.
};

bool is_ascii(char letter) { return static_cast<unsigned char>(letter) < 0x80; }
bool continues_character(char letter) { return (static_cast<unsigned char>(letter) & 0xc0) == 0x80; }

/// Keeps letters and digits, and all that is not ASCII.
std::string stem_of(std::string_view case_name) {
  std::size_t length = std::min<std::size_t>(case_name.size(), 150); // a file's name has at most 255 bytes
  while (length > 0 && length < case_name.size() && continues_character(case_name[length]))
    --length;
  std::string stem{case_name.substr(0, length)};
  for (char& letter : stem)
    if (is_ascii(letter) && std::isalnum(static_cast<unsigned char>(letter)) == 0)
      letter = '_';
  return stem.empty() ? "_" : stem;
}

/// Any other error is left for the saving to meet and report.
bool claim(const std::string& path) {
  const int descriptor = open((path + ".svg").c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
  if (descriptor < 0)
    return errno != EEXIST;
  close(descriptor);
  return true;
}

} // namespace

void save_failures_in(const std::string& folder) {
  FailureFiles& files = FailureFiles::instance();
  const std::scoped_lock lock{files.mutex};
  files.folder = std::filesystem::canonical(".") / folder;
}

void name_failures_after(std::string_view case_name, int wave_width) {
  FailureFiles& files = FailureFiles::instance();
  const std::scoped_lock lock{files.mutex};
  files.stem = stem_of(case_name) + (wave_width == 0 ? "" : detail::message("-wave{}", {wave_width}));
  files.saved = 0;
  files.last_number = 0;
}

std::optional<std::string> next_failure_path() {
  FailureFiles& files = FailureFiles::instance();
  const std::scoped_lock lock{files.mutex};
  if (files.folder.empty() || files.saved == most_failures_per_case)
    return std::nullopt;
  ++files.saved;
  std::error_code reported_by_the_saving;
  std::filesystem::create_directories(files.folder, reported_by_the_saving);
  for (;;) {
    const int number = ++files.last_number;
    std::string path = (files.folder / files.stem).string() + (number == 1 ? "" : detail::message("-{}", {number}));
    if (claim(path))
      return path;
  }
}

void save_text(const std::string& path, const std::string& text) {
  std::ofstream file{path};
  check(!(file << text).flush().fail(), "cannot save {}", path);
}

} // namespace weft
