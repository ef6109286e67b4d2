// The memory that kernels may touch, and which of it has been written.
module;
#include <cstdlib>
#include <cxxabi.h>
#include <weft/emulator/abi.hpp>
module weft.emulator:regions;
import weft.prelude.ranges;
import weft.prelude.standard;
import weft.runtime;

namespace weft::emulator {

using detail::SpaceKind;

struct Free {
  void operator()(void* pointer) const { std::free(pointer); }
};

/// An array of zeros, of which a large one takes memory only where it is written.
template <class T>
using Zeros = std::unique_ptr<T[], Free>;

template <class T>
Zeros<T> zeros(std::size_t count) {
  Zeros<T> array{static_cast<T*>(std::calloc(count, sizeof(T)))};
  if (array == nullptr)
    detail::throw_out_of_memory("the checker", count * sizeof(T));
  return array;
}

std::string readable_name(const char* symbol) {
  const std::unique_ptr<char, Free> name{symbol[0] == '_' ? abi::__cxa_demangle(symbol, nullptr, nullptr, nullptr)
                                                          : nullptr};
  return name != nullptr ? name.get() : symbol;
}

/// A block of memory or a variable.
class Region {
public:
  Region(std::uintptr_t first, std::size_t size, SpaceKind in_space)
      : begin{first}, bytes{size}, space{in_space}, is_written_{in_space != SpaceKind::device} {}

  Region(const Variable& variable, const void* address, std::size_t size)
      : Region{reinterpret_cast<std::uintptr_t>(address), size, SpaceKind::device} {
    is_written_ = true;
    symbol = variable.symbol;
    element_bytes = variable.element_bytes;
    shape.assign(variable.shape.begin(), variable.shape.end());
    strides.resize(shape.size(), 1);
    for (std::size_t axis = shape.size(); axis > 1; --axis)
      strides[axis - 2] = strides[axis - 1] * shape[axis - 1];
  }

  [[nodiscard]] inline std::uintptr_t end() const { return begin + bytes; }
  [[nodiscard]] inline bool holds(std::uintptr_t address, std::size_t size) const {
    return size <= bytes && address - begin <= bytes - size;
  }

  /// Whether all of it counts as written.
  [[nodiscard]] inline bool is_written() const { return is_written_.load(std::memory_order_relaxed); }
  void mark_written() { is_written_ = true; }

  void mark_written(std::size_t offset, std::size_t size) {
    if (size == bytes)
      mark_written();
    else
      each_word(offset, size, [](std::atomic<std::uint64_t>& word, std::uint64_t bits) {
        if ((word.load(std::memory_order_relaxed) & bits) != bits)
          word.fetch_or(bits, std::memory_order_relaxed);
      });
  }

  /// Returns which of the bytes have been written.
  [[nodiscard]] Need written_of(std::size_t offset, std::size_t size) {
    std::uint64_t written = 0;
    std::uint64_t unwritten = 0;
    each_word(offset, size, [&](const std::atomic<std::uint64_t>& word, std::uint64_t bits) {
      written |= word.load(std::memory_order_relaxed) & bits;
      unwritten |= ~word.load(std::memory_order_relaxed) & bits;
    });
    return unwritten == 0 ? Need::all : written != 0 ? Need::some : Need::none;
  }

  /// Names the element at an address, which may lie outside. `access_bytes` stands in for an unknown element size.
  [[nodiscard]] std::string describe(std::uintptr_t address, std::size_t access_bytes) const {
    const auto size = static_cast<Index>(element_bytes > 0 ? element_bytes : std::max<std::size_t>(access_bytes, 1));
    const auto offset = static_cast<Index>(address - begin);
    const Index element = (offset < 0 ? offset - size + 1 : offset) / size;
    if (element_bytes == 0 && access_bytes == 0)
      return detail::message("byte {} of {}", {offset, title()});
    if (!holds(address, 1))
      return detail::message("element {} of {}, which has {}", {element, title(), static_cast<Index>(bytes) / size});
    const std::optional<std::string> index = index_text(element);
    if (index && (symbol != nullptr || !name.empty()))
      return title() + *index;
    return detail::message("element {} of {}", {index && shape.size() > 1 ? *index : std::to_string(element), title()});
  }

  const std::uintptr_t begin;
  const std::size_t bytes;
  const SpaceKind space;
  bool is_piece = false; ///< Of a block that a pool has taken another piece of. A pointer may lead to a neighbour.
  bool is_from_kernel = false; ///< By its own `malloc`.

  const char* symbol = nullptr;
  std::string name;
  std::optional<std::source_location> where;
  std::size_t element_bytes = 0;
  std::vector<Index> shape;
  std::vector<Index> strides;

private:
  void each_word(std::size_t offset, std::size_t size, const auto& visit) {
    if (written_bits_.load(std::memory_order_acquire) == nullptr) [[unlikely]]
      std::call_once(bits_allocated_, [&] {
        bit_storage_ = zeros<std::atomic<std::uint64_t>>(bytes / 64 + 1);
        written_bits_ = bit_storage_.get();
      });
    for (const std::size_t last = offset + size; offset < last; offset = offset / 64 * 64 + 64)
      visit(bit_storage_[offset / 64], ~std::uint64_t{0} >> (64 - std::min<std::size_t>(last - offset, 64))
                                                                << offset % 64);
  }

  [[nodiscard]] std::string title() const {
    if (symbol != nullptr) {
      const std::string whole = readable_name(symbol);
      return whole.substr(whole.rfind(':') + 1);
    }
    if (!name.empty())
      return name;
    return where ? detail::message("the memory allocated at {}:{}", {where->file_name(), where->line()})
                 : "an allocation";
  }

  /// Returns none for padding, and where axes interleave or there is no shape.
  [[nodiscard]] std::optional<std::string> index_text(Index element) const {
    if (shape.empty() && (symbol == nullptr || element_bytes == 0))
      return std::nullopt;
    std::vector<std::size_t> axes = ranges::views::indices(shape.size()) | ranges::to_vector;
    ranges::sort(axes, std::greater{}, [&](std::size_t axis) { return detail::magnitude(strides[axis]); });
    std::vector<Index> index(shape.size());
    for (const std::size_t axis : axes) {
      const Index stride = detail::magnitude(strides[axis]);
      const Index steps = stride == 0 ? 0 : std::min(element / stride, shape[axis] - 1);
      element -= steps * stride;
      index[axis] = strides[axis] < 0 ? shape[axis] - 1 - steps : steps;
    }
    std::string text;
    for (const Index along : index)
      text += detail::message("[{}]", {along});
    return element == 0 ? std::optional{text} : std::nullopt;
  }

  std::atomic<bool> is_written_;
  std::once_flag bits_allocated_;
  Zeros<std::atomic<std::uint64_t>> bit_storage_; ///< A bit for each byte.
  std::atomic<const void*> written_bits_ = nullptr;
};

/// Regions that do not overlap. A freed one stays until its memory is used again.
class RegionMap {
public:
  struct Entry {
    std::shared_ptr<Region> region;
    bool is_freed = false;
  };

  /// Returns the entry that holds the byte, or null.
  [[nodiscard]] const Entry* find(std::uintptr_t address) const {
    const auto after = entries_.upper_bound(address);
    if (after == entries_.begin())
      return nullptr;
    const Entry& entry = std::prev(after)->second;
    return entry.region->holds(address, 1) ? &entry : nullptr;
  }

  [[nodiscard]] std::shared_ptr<Region> find_live(const void* pointer) const {
    const Entry* const entry = find(reinterpret_cast<std::uintptr_t>(pointer));
    return entry != nullptr && !entry->is_freed ? entry->region : nullptr;
  }

  void add(const std::shared_ptr<Region>& region) {
    remove(region->begin, region->end());
    if (region->bytes > 0)
      entries_[region->begin] = {region};
  }

  /// What a live region has outside the range stays.
  void remove(std::uintptr_t begin, std::uintptr_t end) {
    std::vector<std::shared_ptr<Region>> pieces;
    const auto keep = [&](const Entry& entry, std::uintptr_t from, std::uintptr_t to) {
      if (entry.is_freed || from >= to)
        return;
      pieces.push_back(std::make_shared<Region>(from, to - from, entry.region->space));
      pieces.back()->is_piece = true;
      pieces.back()->mark_written();
    };
    const Entry* const first = find(begin);
    auto entry = entries_.lower_bound(first != nullptr ? first->region->begin : begin);
    for (; begin < end && entry != entries_.end() && entry->first < end; entry = entries_.erase(entry)) {
      keep(entry->second, entry->first, begin);
      keep(entry->second, end, entry->second.region->end());
    }
    for (const auto& piece : pieces)
      entries_[piece->begin] = {piece};
  }

  void mark_freed(std::uintptr_t begin, std::uintptr_t end) {
    for (auto entry = entries_.lower_bound(begin); entry != entries_.end() && entry->first < end; ++entry)
      entry->second.is_freed = true;
  }

  void mark_all_written() const {
    for (const auto& [begin, entry] : entries_)
      entry.region->mark_written();
  }

private:
  std::map<std::uintptr_t, Entry> entries_;
};

/// The program's regions. A kernel sees them as they were when it was launched, since frees are in stream order.
class Regions {
public:
  static Regions& instance() {
    static auto* const regions = new Regions; // outlives every static owner
    return *regions;
  }

  [[nodiscard]] std::shared_ptr<const RegionMap> now() {
    const std::scoped_lock lock{mutex_};
    return map_;
  }

  void change(const std::function<void(RegionMap&)>& change) {
    const std::scoped_lock lock{mutex_};
    if (map_.use_count() > 1)
      map_ = std::make_shared<RegionMap>(*map_);
    change(*map_);
  }

private:
  std::mutex mutex_;
  std::shared_ptr<RegionMap> map_ = std::make_shared<RegionMap>();
};

} // namespace weft::emulator
