module;
#include <csetjmp>
#include <weft/emulator/host.hpp>
module weft.emulator;
import weft.prelude.ranges;
import weft.prelude.standard;
import weft.runtime;
import :block_run;
import :checker;
import :launch;
import :ordering;
import :waves;

namespace weft::emulator {

BlockRun::BlockRun(Launch& launch, Checker* checker)
    : launch_{launch}, threads_(volume(launch.configuration.block)), checked_{checker} {
  const auto width = static_cast<std::size_t>(launch.options.wave);
  for (std::size_t number = 0; number < threads_.size(); ++number) {
    threads_[number].number = static_cast<std::uint16_t>(number);
    threads_[number].index = index_in(launch.configuration.block, static_cast<Index>(number));
    if (number % width == 0)
      waves_.push_back({&threads_[number], ~Lanes{0} >> (64 - std::min(width, threads_.size() - number))});
  }

  for (const Variable& variable : launch.kernel.shared)
    shared_slots_.resize(std::max<std::size_t>(shared_slots_.size(), variable.slot + 1));
  checked_.slots.resize(shared_slots_.size());
  for (const Variable& variable : launch.kernel.shared) {
    const std::size_t bytes = variable.slot == 0 ? launch.configuration.shared_bytes : variable.bytes;
    CacheLine not_a_number;
    ranges::fill(not_a_number.bytes, std::byte{0xff});
    auto& memory = shared_memory_.emplace_back((bytes + variable.alignment) / sizeof(CacheLine) + 1, not_a_number);
    std::byte* const address = memory.front().bytes + detail::gap_to_alignment(memory.data(), variable.alignment);
    shared_slots_[variable.slot] = address;
    if (checker != nullptr)
      checked_.shared.emplace_back(variable, address, bytes, checked_.slots[variable.slot]);
  }
  checked_.is_private = [this](std::uintptr_t address) { return is_private(address); };
  values_ = {{},
             launch.configuration.block,
             launch.configuration.grid,
             launch.options.wave,
             launch.arguments.front().bytes,
             shared_slots_.data(),
             checker != nullptr ? &checked_ : nullptr,
             checked_.slots.data(),
             0,
             0,
             0};
}

void BlockRun::assign(Index number) {
  number_ = number;
  values_.index = index_in(launch_.configuration.grid, number);
  state_ = State::fresh;
}

bool BlockRun::run(bool waits_for_stalled) {
  if (checked_.checker != nullptr) {
    if (state_ == State::fresh)
      checked_.checker->ordering.start(checked_.clock, number_);
    checked_.checker->ordering.give_turn_to(checked_.clock);
  }
  has_progressed_ = false;
  stack_top_ = reinterpret_cast<std::uintptr_t>(__builtin_frame_address(0));
  running_block = this;
  try {
    if (setjmp(stopped_) == 0)
      state_ = advance(waits_for_stalled);
  } catch (...) {
    report_fault("kernel fault", detail::current_exception_status().message());
  }
  running_block = nullptr;
  return has_progressed_;
}

[[gnu::noinline]] BlockRun::State BlockRun::advance(bool waits_for_stalled) {
  if (state_ == State::fresh) {
    for (Thread& thread : threads_) {
      thread.resume = checked_.checker != nullptr ? launch_.kernel.checked : launch_.kernel.unchecked;
      thread.site = 0;
      thread.polls = 0;
      thread.has_returned = false;
    }
    for (Wave& wave : waves_) {
      wave.alive = wave.present;
      resume(wave, wave.present);
    }
  }
  for (Wave& wave : waves_)
    wave.stalled = 0;

  for (;;) {
    Lanes stalled = 0;
    for (Wave& wave : waves_) {
      while (wave.waiting != 0) {
        if (const Lanes group = wave.next_group(waits_for_stalled); group != 0)
          run_group(wave, group);
        else if (wave.stalled == 0)
          release_stuck_lanes(wave);
        else
          break;
      }
      stalled |= wave.stalled;
    }
    if (stalled != 0)
      return State::stalled;

    const auto alive = ranges::find_if(waves_, [](const Wave& wave) { return wave.alive != 0; });
    if (alive == waves_.end())
      return State::ended;
    const Thread& lead = alive->first_of(alive->alive);
    if (launch_.options.checks.barriers)
      check_barrier(lead);
    if (lead.operation == Operation::grid_barrier && !is_grid_barrier_open_)
      return State::at_grid_barrier;
    is_grid_barrier_open_ = false;
    pass_barrier();
  }
}

void BlockRun::resume(Wave& wave, Lanes group) {
  if (checked_.checker != nullptr) {
    values_.start = checked_.clock.start;
    values_.barrier = checked_.clock.barrier;
    values_.now = checked_.checker->ordering.now();
  }
  Thread* const lanes = wave.lanes;
  const Thread& lead = wave.first_of(group);
  Lanes ended = 0;
  std::uint64_t differences = 0;
  each_lane(group, [&](std::uint32_t lane) {
    Thread& thread = lanes[lane];
    current_ = &thread;
    thread.resume = reinterpret_cast<Resume>(thread.resume(&thread, &values_));
    ended |= Lanes{thread.resume == nullptr} << lane;
    differences |= (thread.site ^ lead.site) | (thread.mask ^ lead.mask);
  });
  if (checked_.checker != nullptr)
    checked_.checker->judge_stores();
  wave.alive &= ~ended;
  wave.waiting &= ~group;
  has_progressed_ |= ended != 0;

  // Nearly always, the lanes have stayed together.
  const bool are_together = differences == 0 && ended == 0;
  wave.is_together = are_together && group == wave.alive;
  if (are_together && lead.operation != Operation::next_round) {
    wave.waiting |= lead.operation < Operation::barrier ? group : 0;
    return;
  }
  each_lane(group & ~ended, [&](std::uint32_t lane) {
    Thread& thread = lanes[lane];
    wave.waiting |= Lanes{thread.operation < Operation::barrier} << lane;
    wave.stalled |= Lanes{(thread.polls & same_value) != 0} << lane;
    has_progressed_ |= (thread.polls & new_value) != 0;
    thread.polls = 0;
  });
}

void BlockRun::run_group(Wave& wave, Lanes group) {
  const Thread& lead = wave.first_of(group);
  if (lead.has_mask && ((group & ~lead.mask) != 0 || (lead.mask & wave.present & ~group) != 0))
    check_mask(wave, group);
  Ordering* const ordering = checked_.checker != nullptr ? &checked_.checker->ordering : nullptr;
  switch (lead.operation) {
  case Operation::shuffle: wave.shuffle(group); break;
  case Operation::ballot: wave.ballot(group); break;
  case Operation::match: wave.match(group); break;
  case Operation::multiply_matrices:
    if (std::popcount(group) < 32) {
      launch_.report("divergent wave operation", {"calls it", actor_of(lead)}, std::nullopt,
                     [] { return std::string{"a product of matrices needs 32 lanes"}; });
      stop();
    }
    wave.multiply_matrices(group);
    break;
  case Operation::sync_wave:
    if (ordering != nullptr)
      ordering->sync_lanes(checked_.clock, wave.lanes->number, group);
    break;
  case Operation::block_fence:
  case Operation::device_fence:
    if (ordering != nullptr)
      ordering->fence(checked_.clock, wave.lanes->number, group,
                      lead.operation == Operation::block_fence ? block_scope : device_scope);
    else
      __atomic_thread_fence(__ATOMIC_SEQ_CST);
    break;
  default: break;
  }
  resume(wave, group);
}

void BlockRun::check_mask(const Wave& wave, Lanes group) {
  const Thread& lead = wave.first_of(group);
  const KernelChecks& checks = launch_.options.checks;
  if (const Lanes strays = group & ~lead.mask; strays != 0 && checks.masks)
    launch_.report("bad mask", {"passes it", actor_of(wave.first_of(strays))}, std::nullopt, [&] {
      return detail::format("lane {} is not in its own mask {:#x}", std::countr_zero(strays), lead.mask);
    });
  // A lane that has returned is excused, as at a barrier. So is any that has ended, where `__syncwarp()` names no mask.
  const bool excuses_all = lead.operation == Operation::sync_wave && lead.mask == ~Lanes{0};
  each_lane(checks.barriers ? lead.mask & wave.present & ~wave.alive : 0, [&](std::uint32_t lane) {
    const Thread& absent = wave.lanes[lane];
    if (checks.strict || (!absent.has_returned && !excuses_all))
      launch_.report("divergent wave operation", {"waits", actor_of(lead)},
                     Deed{absent.has_returned ? "has returned" : "has gone past it", {0, absent.number, number_}},
                     [&] { return detail::format("not all the lanes of the mask {:#x} reach it", lead.mask); });
  });
}

/// The lanes that they wait for are waiting elsewhere, so a GPU would hang or give garbage.
void BlockRun::release_stuck_lanes(Wave& wave) {
  const Thread& lead = wave.earliest_of(wave.waiting);
  const Lanes group = wave.partners_of(lead);
  if (launch_.options.checks.barriers || !launch_.is_checked())
    launch_.report("divergent wave operation", {"waits", actor_of(lead)},
                   Deed{"waits instead", actor_of(wave.first_of(lead.mask & wave.alive & ~group))}, [&] {
                     return detail::format("not all the lanes of the mask {:#x} reach it with that mask", lead.mask);
                   });
  run_group(wave, group);
}

void BlockRun::check_barrier(const Thread& lead) {
  const auto is_there = [&](const Wave& wave) {
    return wave.is_together && wave.alive == wave.present && wave.lanes->site == lead.site;
  };
  if (ranges::all_of(waves_, is_there))
    return;
  for (const Thread& thread : threads_) {
    const bool has_ended = thread.resume == nullptr;
    if (has_ended ? thread.has_returned && !launch_.options.checks.strict : thread.site == lead.site)
      continue;
    const Deed other =
        !has_ended ? Deed{"waits instead", actor_of(thread)}
                   : Deed{thread.has_returned ? "has returned" : "has gone past it", {0, thread.number, number_}};
    return launch_.report("divergent barrier", {"waits", actor_of(lead)}, other,
                          [] { return std::string{"not all the threads of the block reach it"}; });
  }
}

void BlockRun::pass_barrier() {
  if (checked_.checker != nullptr)
    checked_.checker->ordering.pass_barrier(checked_.clock);
  if (const auto alive = ranges::find_if(threads_, &Thread::resume); alive->value != 0) { // a barrier with a vote
    std::uint64_t votes = 0;
    for (const Thread& thread : threads_)
      votes += thread.resume != nullptr ? thread.value : 0;
    for (Thread& thread : threads_)
      thread.result = votes;
  }
  for (Wave& wave : waves_)
    if (wave.alive != 0)
      resume(wave, wave.alive);
}

std::pair<Deed, std::optional<Deed>> BlockRun::waiters() const {
  std::optional<Deed> spinner;
  std::optional<Deed> waiter;
  for (const Wave& wave : waves_) {
    if (!spinner && wave.stalled != 0)
      spinner = {"spins", actor_of(wave.first_of(wave.stalled))};
    if (const Lanes others = wave.alive & ~wave.stalled; !waiter && others != 0)
      waiter = {"waits", actor_of(wave.first_of(others))};
  }
  return spinner ? std::pair{*spinner, waiter} : std::pair{waiter.value(), std::optional<Deed>{}};
}

bool BlockRun::is_private(std::uintptr_t address) const {
  const auto is_in = [&](const void* first, std::size_t bytes) {
    return address - reinterpret_cast<std::uintptr_t>(first) < bytes;
  };
  return (address > reinterpret_cast<std::uintptr_t>(__builtin_frame_address(0)) && address < stack_top_) ||
         is_in(frames_.data(), frames_.size() * sizeof(CacheLine)) || is_in(current_, sizeof(Thread)) ||
         is_in(&values_, sizeof values_);
}

/// All the threads of a kernel ask for one size.
void* BlockRun::allocate_frame(std::size_t bytes) {
  const std::size_t lines = ceil_div(bytes, sizeof(CacheLine));
  frames_.resize(lines * threads_.size());
  return &frames_[lines * current_->number];
}

void BlockRun::report_fault(std::string_view kind, const std::string& subject) {
  launch_.report(kind, {"stops the kernel", {0, current_->number, number_}}, std::nullopt, [&] { return subject; });
  launch_.is_stopped = true;
}

void BlockRun::stop() {
  launch_.is_stopped = true;
  std::longjmp(stopped_, 1);
}

void stop_kernel() noexcept { running_block->stop(); }

} // namespace weft::emulator
