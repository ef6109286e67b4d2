#include "machine/memory.hpp"

#include "ptx/code.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <format>
#include <utility>

namespace weft::machine {
namespace {

constexpr std::uint64_t reserved_bytes = 1ULL << 42;
constexpr std::uint64_t least_gap = 1 << 18, widest_gap = 1 << 30;
constexpr std::size_t remembered_frees = 1 << 16;
/// A host's allocator aligns to this, and a card's to more.
constexpr std::uint64_t kept_alignment = 64;
constexpr std::byte all_undefined{0xff};

/// The host's writes cannot be seen, so memory that it can reach starts with this in each word: as a float, a NaN.
constexpr std::uint32_t unwritten_pattern = 0xffd5ffa5;

bool is_zero(const std::byte* first, std::uint64_t length) {
  return length == 0 || (first[0] == std::byte{} && std::memcmp(first, first + 1, length - 1) == 0);
}

std::uint64_t mapped_bytes(const Allocation& allocation) { return round_up(allocation.bytes + 8, page_bytes); }

void* as_pointer(std::uint64_t address) { return reinterpret_cast<void*>(address); }

bool lies_at_its_address(const Allocation& allocation) { return allocation.data == as_pointer(allocation.address); }

bool open_range(std::uint64_t address, std::uint64_t bytes) {
  return mprotect(as_pointer(address), round_up(bytes + 32, page_bytes), PROT_READ | PROT_WRITE) == 0;
}

void close_range(std::uint64_t address, std::uint64_t bytes) {
  // NOLINTNEXTLINE(bugprone-unused-return-value): if it fails, the pages only stay readable
  mmap(as_pointer(address), round_up(bytes + 32, page_bytes), PROT_NONE,
       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED, -1, 0);
}

} // namespace

bool Allocation::is_read_only() const {
  return kind == MemoryKind::constant || (!views.empty() && std::ranges::all_of(views, &View::is_read_only));
}

std::uint64_t Allocation::first_outside(std::uint64_t first, std::uint64_t length) const {
  const auto is_inside = [&](std::uint64_t at) {
    return views.empty() ? contains(at)
                         : std::ranges::any_of(views, [&](const View& view) { return view.has(host_address(at)); });
  };
  std::uint64_t at = first;
  while (at < first + length && is_inside(at))
    ++at;
  return at;
}

std::unique_ptr<bool[]> Allocation::gaps_of_page(std::uint64_t offset) const {
  if (kind != MemoryKind::borrowed)
    return nullptr;
  const std::uint64_t first = host_address(address + offset);
  const std::uint64_t length = length_of_page(offset);
  const auto has_all = [&](const View& view) {
    return !view.has_gaps() && view.first() <= first && first + length <= view.end();
  };
  if (std::ranges::any_of(views, has_all))
    return nullptr;
  auto gaps = std::make_unique_for_overwrite<bool[]>(length);
  std::fill_n(gaps.get(), length, true);
  for (const View& view : views)
    view.for_each_run(first, first + length,
                      [&](std::uint64_t at, std::uint64_t run) { std::fill_n(&gaps[at - first], run, false); });
  return gaps;
}

void Allocation::find_unwritten_elements() {
  pages_.resize(round_up(bytes, page_bytes) / page_bytes);
  define(0, bytes);
  for (const View& view : views) {
    const std::size_t size = view.unwritten.size();
    view.for_each_run(view.first(), size != 0 ? view.end() : 0, [&](std::uint64_t first, std::uint64_t run) {
      const std::uint64_t start = first - host_address(address);
      for (std::uint64_t offset = start + (round_up(first, size) - first); offset + size <= start + run; offset += size)
        if (std::memcmp(data + offset, view.unwritten.data(), size) == 0)
          for (std::uint64_t at = offset; at < offset + size; ++at)
            spell_out(at)[within_page(at)] = all_undefined;
    });
  }
}

std::string Allocation::describe(std::uint64_t byte_address) const {
  if (!views.empty()) {
    const auto owner =
        std::ranges::find_if(views, [&](const View& view) { return view.has(host_address(byte_address)); });
    return (owner != views.end() ? *owner : views.front()).describe(host_address(byte_address));
  }
  const auto offset = static_cast<std::int64_t>(byte_address - address);
  return is_variable ? std::format("byte {} of {}, which has {}", offset, name, bytes)
                     : std::format("byte {} of {} from {}", offset, bytes, name);
}

std::uint64_t Allocation::length_of_page(std::uint64_t offset) const {
  const std::uint64_t first = offset - within_page(offset);
  return std::min(page_bytes - (address + first) % page_bytes, bytes - first);
}

std::byte* Allocation::spell_out(std::uint64_t offset) {
  Page& page = pages_[page_of(offset)];
  if (!page.undefined) {
    const std::uint64_t length = length_of_page(offset) + 32; // a vector's unused end is read too
    page.undefined = std::make_unique_for_overwrite<std::byte[]>(length);
    std::fill_n(page.undefined.get(), length, std::exchange(page.is_defined, false) ? std::byte{} : all_undefined);
  }
  return page.undefined.get();
}

bool Allocation::holds_pattern(std::uint64_t word) const {
  return word < mapped_bytes(*this) / 4 && std::memcmp(data + 4 * word, &unwritten_pattern, 4) == 0;
}

std::byte* Allocation::undefined_page(std::uint64_t offset) {
  if (pages_.empty() || pages_[page_of(offset)].is_defined)
    return nullptr;
  std::byte* const bits = spell_out(offset);
  if (!is_host_visible())
    return bits;
  // One word alone might hold the pattern by chance.
  const std::uint64_t first_word = offset / page_bytes * page_bytes / 4;
  for (std::uint64_t word = first_word; word < first_word + round_up(length_of_page(offset), 4) / 4; ++word)
    if (!holds_pattern(word) || !(holds_pattern(word - 1) || holds_pattern(word + 1)))
      std::memset(bits + 4 * (word - first_word), 0, 4);
  return bits;
}

void Allocation::settle_page(std::uint64_t offset) {
  if (pages_.empty())
    return;
  if (Page& page = pages_[page_of(offset)]; page.undefined && is_zero(page.undefined.get(), length_of_page(offset)))
    page = {nullptr, true};
}

template <class Visit>
void Allocation::for_each_piece(std::uint64_t offset, std::uint64_t length, Visit visit) {
  for (std::uint64_t done = 0, piece = 0; done < length && !pages_.empty(); done += piece) {
    piece = std::min(length - done, page_bytes - (address + offset + done) % page_bytes);
    visit(offset + done, piece, done);
  }
}

void Allocation::define(std::uint64_t offset, std::uint64_t length) {
  for_each_piece(offset, length, [&](std::uint64_t at, std::uint64_t piece, std::uint64_t) {
    if (Page& page = pages_[page_of(at)]; !page.is_defined && piece < length_of_page(at))
      std::memset(spell_out(at) + within_page(at), 0, piece);
    else if (page.undefined) // a launch that waits may still point to it
      std::memset(page.undefined.get(), 0, piece);
    else
      page.is_defined = true;
  });
}

bool Allocation::read_undefined(std::uint64_t offset, std::uint64_t length, std::byte* bits) {
  bool has_any = false;
  if (bits != nullptr)
    std::memset(bits, 0, length);
  for_each_piece(offset, length, [&](std::uint64_t at, std::uint64_t piece, std::uint64_t done) {
    const std::byte* const page = undefined_page(at);
    if (page == nullptr || is_zero(page + within_page(at), piece))
      return;
    has_any = true;
    if (bits != nullptr)
      std::memcpy(bits + done, page + within_page(at), piece);
  });
  return has_any;
}

void Allocation::write_undefined(std::uint64_t offset, std::span<const std::byte> bits) {
  for_each_piece(offset, bits.size(), [&](std::uint64_t at, std::uint64_t piece, std::uint64_t done) {
    std::memcpy(spell_out(at) + within_page(at), &bits[done], piece);
  });
}

GlobalMemory::GlobalMemory(bool tracks) : tracks_undefined{tracks} {
  void* const range = mmap(nullptr, reserved_bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (range == MAP_FAILED)
    throw std::runtime_error{"4 TiB of addresses cannot be reserved. Is there a limit on virtual memory?"};
  next_address_ = first_address_ = reinterpret_cast<std::uint64_t>(range);
}

std::uint64_t GlobalMemory::reserve(std::uint64_t bytes) {
  const std::uint64_t gap = round_up(std::clamp(bytes, least_gap, widest_gap), page_bytes);
  const std::uint64_t span = round_up(bytes, page_bytes) + 2 * gap;
  for (int laps = 0; laps < 2;) {
    if (next_address_ + span > first_address_ + reserved_bytes) {
      next_address_ = first_address_;
      ++laps;
    }
    std::uint64_t taken_up_to = 0;
    if (const auto above = allocations_.lower_bound(next_address_ + span); above != allocations_.begin())
      taken_up_to = std::prev(above)->first + std::prev(above)->second.bytes;
    if (const auto above = mapped_.lower_bound(next_address_ + span); above != mapped_.begin())
      taken_up_to = std::max(taken_up_to, std::prev(above)->first + std::prev(above)->second.bytes);
    if (taken_up_to <= next_address_)
      return std::exchange(next_address_, next_address_ + span) + gap;
    next_address_ = round_up(taken_up_to, page_bytes) + least_gap;
  }
  return 0;
}

Allocation* GlobalMemory::allocate(MemoryKind kind, std::uint64_t bytes, int device, std::string name) {
  Allocation allocation;
  allocation.kind = kind;
  allocation.bytes = bytes;
  allocation.device = device;
  allocation.name = std::move(name);
  allocation.address = bytes <= reserved_bytes / 4 ? reserve(bytes) : 0;
  if (allocation.address == 0)
    return nullptr;

  if (const std::uint64_t length = mapped_bytes(allocation); allocation.is_host_visible()) {
    void* const own = mmap(nullptr, length, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (own == MAP_FAILED)
      return nullptr;
    if (mremap(own, 0, length, MREMAP_MAYMOVE | MREMAP_FIXED, as_pointer(allocation.address)) == MAP_FAILED) {
      munmap(own, length);
      return nullptr;
    }
    if (tracks_undefined)
      std::fill_n(static_cast<std::uint32_t*>(own), length / 4, unwritten_pattern);
    allocation.data = static_cast<std::byte*>(own);
  } else if (is_open_to_host && kind != MemoryKind::heap) {
    allocation.data =
        open_range(allocation.address, bytes) ? static_cast<std::byte*>(as_pointer(allocation.address)) : nullptr;
  } else {
    allocation.data = static_cast<std::byte*>(std::calloc(round_up(bytes + 1, 32), 1));
  }
  if (allocation.data == nullptr)
    return nullptr;
  if (tracks_undefined)
    allocation.pages_.resize(round_up(bytes, page_bytes) / page_bytes);
  bytes_in_use_[{device, kind}] += bytes;
  return &(allocations_[allocation.address] = std::move(allocation));
}

Allocation* GlobalMemory::adopt(void* first, std::uint64_t bytes, int device) {
  const auto address = reinterpret_cast<std::uint64_t>(first);
  const auto next = allocations_.lower_bound(address);
  if (find(address) != nullptr || (next != allocations_.end() && next->first < address + bytes))
    return nullptr;
  Allocation& allocation = allocations_[address];
  allocation.address = address;
  allocation.bytes = bytes;
  allocation.data = static_cast<std::byte*>(first);
  allocation.kind = MemoryKind::registered;
  allocation.device = device;
  allocation.name = "cudaHostRegister";
  return &allocation;
}

Allocation& GlobalMemory::borrow(std::vector<View> views) {
  const std::uint64_t first = std::ranges::min(views, {}, &View::first).first() / kept_alignment * kept_alignment;
  const std::uint64_t bytes = std::ranges::max(views, {}, &View::end).end() - first;
  const std::uint64_t address = bytes <= reserved_bytes / 4 ? reserve(bytes) : 0;
  if (address == 0)
    throw std::bad_alloc{};
  Allocation& allocation = allocations_[address];
  allocation.address = address;
  allocation.bytes = bytes;
  allocation.data = static_cast<std::byte*>(as_pointer(first));
  allocation.kind = MemoryKind::borrowed;
  allocation.views = std::move(views);
  if (tracks_undefined &&
      std::ranges::any_of(allocation.views, [](const View& view) { return !view.unwritten.empty(); }))
    allocation.find_unwritten_elements();
  return allocation;
}

void GlobalMemory::free(Allocation& allocation) {
  if (allocation.kind == MemoryKind::registered || allocation.kind == MemoryKind::borrowed) {
    allocations_.erase(allocation.address);
    return;
  }
  if (allocation.is_host_visible())
    munmap(allocation.data, mapped_bytes(allocation));
  if (allocation.is_host_visible() || lies_at_its_address(allocation))
    close_range(allocation.address, allocation.bytes);
  else
    std::free(allocation.data);
  allocation.data = nullptr;
  allocation.pages_ = std::vector<Allocation::Page>{};
  bytes_in_use_[{allocation.device, allocation.kind}] -= allocation.bytes;
  remember_as_freed(allocation.address);
}

void GlobalMemory::remember_as_freed(std::uint64_t address) {
  freed_.push_back(address);
  if (freed_.size() <= remembered_frees)
    return;
  if (const auto oldest = allocations_.find(freed_.front());
      oldest != allocations_.end() && oldest->second.data == nullptr)
    allocations_.erase(oldest);
  freed_.pop_front();
}

void* GlobalMemory::map(std::uint64_t bytes) {
  const std::uint64_t address = bytes <= reserved_bytes / 4 ? reserve(bytes) : 0;
  if (address == 0 || !open_range(address, bytes))
    return nullptr;
  Allocation& mapping = mapped_[address];
  mapping.address = address;
  mapping.bytes = bytes;
  mapping.is_open_to_peers = true;
  return mapping.data = static_cast<std::byte*>(as_pointer(address));
}

void GlobalMemory::unmap(void* first) {
  const auto range = mapped_.extract(reinterpret_cast<std::uint64_t>(first));
  close_range(range.key(), range.mapped().bytes);
}

Allocation* GlobalMemory::mapping_at(std::uint64_t address) {
  const auto above = mapped_.upper_bound(address);
  return above != mapped_.begin() && std::prev(above)->second.contains(address) ? &std::prev(above)->second : nullptr;
}

Allocation& GlobalMemory::lend(std::uint64_t address, std::uint64_t bytes, MemoryKind kind, int device) {
  take_back(address, std::max<std::uint64_t>(bytes, 1), false);
  Allocation& allocation = allocations_[address];
  allocation.address = address;
  allocation.bytes = bytes;
  allocation.data = static_cast<std::byte*>(as_pointer(address));
  allocation.kind = kind;
  allocation.device = device;
  allocation.name = "one of weft's resources";
  allocation.is_lent = true;
  allocation.lent_after_ = queued_tasks;
  if (tracks_undefined && !allocation.is_host_visible())
    allocation.pages_.resize(allocation.page_of(bytes) + 1);
  return allocation;
}

void GlobalMemory::take_back(std::uint64_t address, std::uint64_t bytes, bool leaves_names) {
  auto next = allocations_.lower_bound(address);
  if (next != allocations_.begin() && std::prev(next)->second.contains(address))
    --next;
  while (next != allocations_.end() && next->first < address + bytes) {
    Allocations::node_type node = allocations_.extract(next++);
    const Allocation& old = node.mapped();
    if (leaves_names) {
      Allocation& name = allocations_[old.address];
      std::tie(name.address, name.bytes, name.name, name.views, name.is_lent) =
          std::tie(old.address, old.bytes, old.name, old.views, old.is_lent);
      remember_as_freed(old.address);
    }
    if (old.data != nullptr && queued_tasks >= first_open_task_)
      retired_.emplace_back(queued_tasks, std::move(node));
  }
}

void GlobalMemory::forget_before(std::uint64_t task) {
  first_open_task_ = task;
  while (!retired_.empty() && retired_.front().first < task)
    retired_.pop_front();
}

Allocation* GlobalMemory::find(std::uint64_t address) {
  const auto above = allocations_.upper_bound(address);
  Allocation* const below = above != allocations_.begin() ? &std::prev(above)->second : nullptr;
  Allocation* const live = below != nullptr && below->data != nullptr && below->contains(address) ? below : nullptr;
  if (running_task == 0 || (live != nullptr && live->lent_after_ < running_task))
    return live;
  for (auto old = std::ranges::lower_bound(retired_, running_task, {}, &decltype(retired_)::value_type::first);
       old != retired_.end(); ++old)
    if (Allocation& allocation = old->second.mapped();
        allocation.lent_after_ < running_task && allocation.contains(address))
      return &allocation;
  return live;
}

const Allocation* GlobalMemory::nearest(std::uint64_t address) const {
  const auto above = allocations_.upper_bound(address);
  const Allocation* best = nullptr;
  std::uint64_t least_distance = is_reserved(address) ? widest_gap : page_bytes;
  if (above != allocations_.end() && above->first - address < least_distance) {
    best = &above->second;
    least_distance = above->first - address;
  }
  if (const Allocation* const below = above != allocations_.begin() ? &std::prev(above)->second : nullptr)
    if (address - below->address < below->bytes + least_distance)
      best = below;
  return best;
}

bool GlobalMemory::is_reserved(std::uint64_t address) const { return address - first_address_ < reserved_bytes; }

std::vector<Allocation*> GlobalMemory::live_on(int device) {
  std::vector<Allocation*> live;
  for (auto& [address, allocation] : allocations_)
    if (allocation.data != nullptr && allocation.device == device)
      live.push_back(&allocation);
  return live;
}

std::uint64_t GlobalMemory::bytes_in_use(int device, MemoryKind kind) const {
  const auto found = bytes_in_use_.find({device, kind});
  return found != bytes_in_use_.end() ? found->second : 0;
}

} // namespace weft::machine
