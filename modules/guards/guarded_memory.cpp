module weft.guards;
import weft.prelude.ranges;
import weft.prelude.standard;
import weft.kernel;

namespace weft {
namespace {

using detail::Bits, detail::DynamicExecutor, detail::DynamicView, detail::Finding, detail::GuardedMemory,
    detail::ElementSearch;

std::vector<Index> index_of_position(const DynamicView& view, Index position) {
  std::vector<Index> index(view.rank());
  detail::split_position(position, view.shape.data(), index.size(), index.data());
  return index;
}

/// Returns the elements of each red zone.
Index zone_length(std::span<const Index> shape, std::span<const Index> strides, std::size_t element_bytes,
                  std::size_t least_bytes) {
  auto length = checked_cast<Index>(ceil_div(least_bytes, element_bytes));
  // A step along either of the last two axes must stay in the zone. That of an axis of length 1 may be any.
  if (const std::size_t last = shape.size() - 1; shape.size() >= 2 && detail::element_count(shape) > 0)
    for (const auto [axis, other] : {std::pair{last - 1, last}, {last, last - 1}})
      length = std::max(length, shape[axis] > 1 ? detail::magnitude(strides[axis]) : shape[other]);
  return round_up(length, 256);
}

using detail::repeated;

void write(DynamicExecutor executor, const std::vector<std::uint8_t>& poison, const DynamicView& view) {
  const DynamicView distinct = view.without_repeats();
  detail::copy_view(executor, detail::ReadableView{executor, repeated(poison.data(), distinct)}.view(), distinct);
}

/// Returns views of the gaps between the elements, which start at `lowest`, or none if the axes interleave.
std::optional<std::vector<DynamicView>> gaps_of(const DynamicView& elements, const DynamicView& lowest) {
  std::vector<Index> lengths; // the slowest axis first
  std::vector<Index> strides;
  for (std::size_t axis = 0; axis < elements.rank(); ++axis)
    if (const Index stride = detail::magnitude(elements.strides[axis]); elements.shape[axis] > 1 && stride > 0) {
      const auto place = ranges::count_if(strides, [&](Index other) { return other > stride; });
      lengths.insert(lengths.begin() + place, elements.shape[axis]);
      strides.insert(strides.begin() + place, stride);
    }
  std::vector<DynamicView> gaps;
  for (Index inner = 1; !lengths.empty(); lengths.pop_back(), strides.pop_back()) {
    if (strides.back() < inner)
      return std::nullopt;
    DynamicView& gap = gaps.emplace_back(lowest.as_strided(lengths, strides, inner));
    --gap.shape.back();
    gap.shape.push_back(strides.back() - inner);
    gap.strides.push_back(1);
    inner += (lengths.back() - 1) * strides.back();
  }
  return gaps;
}

/// Every live guarded tensor, by the address at which its storage ends. It is never destroyed, as static tensors need
/// it.
struct Registry {
  static Registry& instance() {
    static auto* const registry = new Registry;
    return *registry;
  }

  struct Entry {
    Index start;
    std::weak_ptr<const GuardedMemory> memory;
  };

  std::mutex mutex;
  std::map<Index, Entry> by_end;
};

Index end_of(const DynamicView& row) { return row.address + row.numel() * row.element_bytes; }

} // namespace

std::atomic<int> open_guard_scopes = 0;

GuardedMemory::GuardedMemory(std::string name, DynamicTensor storage, DynamicView elements, Index begin, Index end,
                             Poisons poisons)
    : name_{std::move(name)}, storage_{std::move(storage)}, elements_{std::move(elements)}, begin_{begin}, end_{end},
      poisons_{std::move(poisons)} {}

std::shared_ptr<GuardedMemory> GuardedMemory::make(DynamicExecutor executor, std::string name, const DynamicView& model,
                                                   Index misalignment, std::optional<Poisons> poisons,
                                                   const GuardOptions& options, std::source_location where) {
  if (!poisons)
    visit_data_type(model.type.value(), [&]<class T>(T) { poisons = next_poisons<T>(); });
  const OffsetRange offsets = offset_range(model);
  const Index zone = zone_length(model.shape, model.strides, model.element_bytes, options.zone_bytes);
  const Index begin = checked_add(zone, misalignment);
  const Index end = checked_add(begin, offsets.count);
  const DynamicTensor storage{model.as_strided({checked_add(end, zone)}, {1}), model.space, where};
  const std::shared_ptr<GuardedMemory> memory{new GuardedMemory{
      std::move(name), storage, storage.view().as_strided(model.shape, model.strides, begin - offsets.lowest), begin,
      end, *std::move(poisons)}};
  memory->rearm(executor);
  Registry& registry = Registry::instance();
  const std::scoped_lock lock{registry.mutex};
  registry.by_end.insert_or_assign(end_of(storage.view()), Registry::Entry{storage.view().address, memory});
  return memory;
}

std::shared_ptr<const GuardedMemory> GuardedMemory::around(const DynamicView& view) {
  Registry& registry = Registry::instance();
  const std::scoped_lock lock{registry.mutex};
  const auto found = registry.by_end.upper_bound(view.address);
  return found != registry.by_end.end() && found->second.start <= view.address ? found->second.memory.lock() : nullptr;
}

GuardedMemory::~GuardedMemory() {
  if (open_guard_scopes > 0 && !is_checked_)
    static_cast<void>(try_call([&] { // after a kernel fault there is nothing to read
      const bool is_on_host = storage_.view().space == SpaceKind::host;
      if (const GuardResult result = is_on_host ? check_stray_writes(Cpu{}) : check_stray_writes(current_stream());
          !result.passed())
        report_misuse("guards: " + result.report());
    }));
  Registry& registry = Registry::instance();
  const std::scoped_lock lock{registry.mutex};
  registry.by_end.erase(end_of(storage_.view()));
}

void GuardedMemory::rearm(DynamicExecutor executor) {
  if (!executor.is_cpu())
    detail::check_reachable(executor.stream(), storage_.view().data());
  sealed_.reset();
  is_checked_ = false;
  write(executor, poisons_.around, storage_.view());
  write(executor, poisons_.fresh, elements_);
  detail::wait_for(executor);
  if (auto* const emulator = detail::kernel_emulator(storage_.view().space)) {
    const Index size = storage_.view().element_bytes;
    const std::byte* const first = storage_.view().data<const std::byte>() + begin_ * size;
    emulator->note_reservation(storage_.view().data(), storage_.view().numel() * size);
    emulator->note_allocation(first, (end_ - begin_) * size, storage_.view().space);
    emulator->note_label(first, (end_ - begin_) * size,
                         {name_, {}, static_cast<std::size_t>(size), elements_.shape, elements_.strides});
  }
}

void GuardedMemory::seal(DynamicExecutor executor) {
  if (!executor.is_cpu())
    detail::check_reachable(executor.stream(), storage_.view().data());
  detail::copy_view(executor, elements_, sealed_.emplace(elements_, elements_.space).view());
  detail::wait_for(executor);
}

void GuardedMemory::declare(DynamicExecutor executor) const {
  if (executor.is_cpu())
    return;
  check_reachable(executor.stream(), storage_.view().data());
  used_on(executor.stream());
}

GuardResult GuardedMemory::check_stray_writes(DynamicExecutor executor) const {
  declare(executor);
  // All are queued before the first wait.
  const auto changes = [&](Index begin, Index end) {
    const DynamicView zone = storage_.view().as_strided({end - begin}, {1}, begin);
    return ElementSearch{executor, zone, Bits::different, repeated(poisons_.around.data(), zone)};
  };
  const ElementSearch before = changes(0, begin_);
  const ElementSearch after = changes(end_, storage_.view().numel());
  const std::vector<ElementSearch> padding = search_padding(executor);
  const Finding modified = sealed_ ? find_elements(executor, elements_, Bits::different, sealed_->view()) : Finding{};
  GuardResult result;
  report_zones(before.finding(), after.finding(), result);
  report_padding(padding, result);
  result.modified_inputs = modified.count;
  result.report_ += describe(modified, "of this input were modified");
  wait_for(executor);
  is_checked_ = true;
  return result;
}

/// A poison that may also be a result tells only if every element has it, and the first nearly always settles that.
ElementSearch GuardedMemory::search_fresh(DynamicExecutor executor) const {
  const DynamicView view =
      poisons_.fresh_is_unlikely || elements_.numel() == 0 ? elements_ : elements_.as_strided({}, {});
  return {executor, view, Bits::equal, repeated(poisons_.fresh.data(), view)};
}

Finding GuardedMemory::unwritten(DynamicExecutor executor, const ElementSearch& search) const {
  if (const Finding found = search.finding(); poisons_.fresh_is_unlikely || found.count == 0)
    return found;
  const Finding fresh = find_elements(executor, elements_, Bits::equal, repeated(poisons_.fresh.data(), elements_));
  // A right result of four bytes equals the poison once in billions.
  return fresh.count == elements_.numel() && fresh.count * elements_.element_bytes >= 4 ? fresh : Finding{};
}

std::vector<std::uint8_t> GuardedMemory::unwritten_pattern(const DynamicView& view) const {
  if (sealed_ || elements_.space != SpaceKind::host)
    return {};
  std::vector<std::uint8_t> pattern = poisons_.fresh;
  while (std::cmp_less(pattern.size(), view.element_bytes)) // as when a workspace of bytes holds floats
    pattern.insert(pattern.end(), poisons_.fresh.begin(), poisons_.fresh.end());
  const bool can_tell =
      poisons_.fresh_is_unlikely || pattern.size() >= 4 || unwritten(Cpu{}, search_fresh(Cpu{})).count > 0;
  return can_tell ? pattern : std::vector<std::uint8_t>{};
}

GuardResult GuardedMemory::check(DynamicExecutor executor) const {
  check_no_pending_error("check_guards");
  if (sealed_)
    return check_stray_writes(executor);
  declare(executor);
  const ElementSearch search = search_fresh(executor);
  GuardResult result = check_stray_writes(executor);
  const Finding fresh = unwritten(executor, search);
  result.never_written = fresh.count;
  result.report_ += describe(fresh, "were never written");
  if (fresh.count > 0 && fresh.count == elements_.numel())
    result.report_ += name_ + ": nothing has written to it. Did the kernel run, or is a wait for its stream missing?\n";
  return result;
}

std::string GuardedMemory::describe(const Finding& finding, const char* what) const {
  return finding.count == 0 ? ""
                            : message("{}: {} elements {}, the first at {} and the last at {}\n",
                                      {name_, finding.count, what, index_of_position(elements_, finding.first),
                                       index_of_position(elements_, finding.last)});
}

void GuardedMemory::report_zones(const Finding& before, const Finding& after, GuardResult& result) const {
  result.writes_before = before.count;
  if (before.count > 0)
    result.report_ += detail::message("{}: {} stray writes before the start, from {} to {} elements before it\n",
                                      {name_, before.count, begin_ - before.last, begin_ - before.first});
  result.writes_after = after.count;
  if (after.count > 0)
    result.report_ += detail::message("{}: {} stray writes after the end, from {} to {} elements past the last one\n",
                                      {name_, after.count, after.first + 1, after.last + 1});
}

std::vector<ElementSearch> GuardedMemory::search_padding(DynamicExecutor executor) const {
  if (begin_ == end_ || detail::offsets_are_contiguous<detail::max_long_axes>(
                            elements_.shape.data(), elements_.strides.data(), elements_.rank()))
    return {};
  const DynamicView element_space = storage_.view().as_strided({end_ - begin_}, {1}, begin_);
  std::vector<ElementSearch> searches;
  if (const auto gaps = gaps_of(elements_, element_space)) {
    for (const DynamicView& gap : *gaps) {
      DynamicView offsets = gap;
      offsets.address = (gap.address - element_space.address) / gap.element_bytes;
      searches.emplace_back(executor, gap, Bits::different, repeated(poisons_.around.data(), gap), offsets);
    }
    return searches;
  }

  // In a copy of the element space whose elements are poisoned too, whatever differs is padding.
  const detail::DynamicTensor copy{element_space, detail::scratch_space(executor)};
  detail::copy_view(executor, element_space, copy.view());
  const Index origin = (elements_.address - element_space.address) / elements_.element_bytes;
  write(executor, poisons_.around, copy.view().as_strided(elements_.shape, elements_.strides, origin));
  searches.emplace_back(executor, copy.view(), Bits::different, repeated(poisons_.around.data(), copy.view()));
  detail::wait_for(executor); // before the copy goes
  return searches;
}

void GuardedMemory::report_padding(const std::vector<ElementSearch>& searches, GuardResult& result) const {
  const Index* const shape = elements_.shape.data();
  const Index* const strides = elements_.strides.data();
  Finding padding;
  for (const ElementSearch& search : searches)
    padding = joined(padding, search.finding());
  result.writes_to_padding = padding.count;
  if (padding.count == 0)
    return;

  std::vector<Index> index(elements_.rank());
  Index distance = 1;
  while (
      !detail::find_index<detail::max_long_axes>(shape, strides, index.size(), padding.first - distance, index.data()))
    ++distance;
  result.report_ += detail::message("{}: {} stray writes to padding, the first {} elements past {}\n",
                                    {name_, padding.count, distance, index});
}

std::string detail::stray_writes_around(DynamicExecutor executor, const DynamicView& view) {
  const std::shared_ptr<const GuardedMemory> memory = GuardedMemory::around(view);
  return memory ? memory->check_stray_writes(executor_to_read(view, executor)).report() : "";
}

} // namespace weft
