#include "host/queue.hpp"

#include <algorithm>
#include <thread>

namespace weft::machine {
namespace {

thread_local bool is_host_function_thread = false;

cudaError_t error_of(Fault fault) {
  switch (fault) {
  case Fault::none: return cudaSuccess;
  case Fault::illegal_address: return cudaErrorIllegalAddress;
  case Fault::misaligned_address: return cudaErrorMisalignedAddress;
  case Fault::illegal_instruction: return cudaErrorIllegalInstruction;
  case Fault::assertion: return cudaErrorAssert;
  default: return cudaErrorLaunchFailure;
  }
}

} // namespace

void Queue::submit(Task task, int device, const std::shared_ptr<Timeline>& timeline, StreamClock& clock) {
  clock.join(acknowledged_);
  clock.include({timeline, timeline->queued});
  auto work = std::make_shared<const Work>(task.name, timeline, ++timeline->queued);
  pending_.push_back({std::move(task), device, std::move(work), clock, acknowledged_, ++memory_.queued_tasks});
  clock.include({timeline, timeline->queued});
  all_queued_.include({timeline, timeline->queued});
  attempt(std::prev(pending_.end()));
}

bool Queue::is_delayed(Pending& pending) {
  const auto now = std::chrono::steady_clock::now;
  if (draw_delay_microseconds != nullptr && !pending.delayed_until) {
    const bool is_stream_idle = pending.work->timeline->queued == pending.work->number;
    pending.delayed_until = now() + std::chrono::microseconds{draw_delay_microseconds(is_stream_idle)};
  }
  return pending.delayed_until && now() < *pending.delayed_until;
}

void Queue::run(Position pending) {
  std::vector<Touch> touches;
  if (pending->task.run)
    pending->task.run(touches);
  finish(pending, touches, Fault::none);
}

void Queue::attempt(Position pending) {
  const Timeline& timeline = *pending->work->timeline;
  if (pending->is_started || timeline.done + 1 < pending->work->number || !pending->after.is_done())
    return;
  if (is_delayed(*pending))
    return carry_on_in_background();
  Task& task = pending->task;
  if (task.host_function)
    return start_host_function(pending);
  if (faults_[pending->device] != Fault::none)
    return finish(pending, {}, Fault::none);
  memory_.running_task = pending->number;
  if (!task.kernel)
    return run(pending);
  if (!pending->launch) {
    pending->launch = std::make_unique<Launch>(*task.kernel);
    pending->launch->start_nanoseconds =
        std::chrono::nanoseconds{std::chrono::system_clock::now().time_since_epoch()}.count();
  }
  if (pending->launch->advance())
    finish(pending, pending->launch->take_touches(), pending->launch->fault());
  else
    carry_on_in_background();
  memory_.running_task = 0;
}

void Queue::start_host_function(Position pending) {
  pending->is_started = true;
  ++running_host_functions_;
  if (!pending->task.is_wefts_own)
    acknowledge(pending->after); // it may tell any thread of the host
  std::thread{[this, pending, status = error_on(pending->device),
               function = std::exchange(pending->task.host_function, {})]() mutable {
    is_host_function_thread = true;
    std::exchange(function, {})(status); // what it holds goes before the lock is taken
    const std::scoped_lock lock{mutex_};
    --running_host_functions_;
    memory_.running_task = pending->number;
    run(pending);
    attempt_all();
  }}.detach();
}

void Queue::finish(Position pending, std::span<const Touch> touches, Fault fault) {
  const bool has_releases = pending->task.kernel && pending->task.kernel->kernel->traits.releases;
  const Launch* const launch = pending->launch.get();
  const auto& [name, timeline, number] = *pending->work;
  if (launch != nullptr && !launch->early_touches.empty()) {
    StreamClock at_start = pending->after;
    at_start.lower({timeline, timeline->before_early_start});
    at_start.join(pending->known_to_host);
    races.add(pending->work, at_start, launch->early_touches, has_releases);
  }
  if (launch == nullptr || !launch->may_start_early || launch->early_freeing_blocks != volume(launch->grid))
    timeline->before_early_start = launch != nullptr ? number - 1 : number;
  if (checks_.races && !touches.empty())
    races.add(pending->work, pending->after, touches, has_releases);
  if (races.guards_any())
    guard_host_accesses();
  if (Fault& known = faults_[pending->device]; known == Fault::none && !memory_.is_open_to_host)
    known = fault;
  timeline->done = number;
  pending_.erase(pending);
  memory_.running_task = 0;
  memory_.forget_before(pending_.empty() ? memory_.queued_tasks + 1 : pending_.front().number);
  progress_.notify_all();
}

void Queue::attempt_all() {
  for (auto next = pending_.begin(); next != pending_.end();)
    attempt(next++);
}

/// A kernel that is not seen to repeat itself may be at work, and other threads need only a moment with the lock.
std::chrono::microseconds Queue::pause_between_attempts() const {
  const bool is_busy =
      std::ranges::any_of(pending_, [](const Pending& one) { return one.launch && !one.launch->is_stationary(); });
  return std::chrono::microseconds{is_busy ? 20 : 500};
}

void Queue::carry_on_in_background() {
  if (std::exchange(has_background_thread_, true))
    return;
  std::thread{[this] {
    std::unique_lock lock{mutex_};
    while (std::ranges::any_of(
        pending_, [](const Pending& one) { return one.launch || (one.delayed_until && !one.is_started); })) {
      progress_.wait_for(lock, pause_between_attempts());
      attempt_all();
    }
    has_background_thread_ = false;
  }}.detach();
}

// NOLINTNEXTLINE(performance-unnecessary-value-param): the clock's owner may go while the lock is free
void Queue::wait_for(StreamClock awaited) {
  std::unique_lock lock{mutex_, std::adopt_lock};
  while (!awaited.is_done()) {
    const auto waits = [](const Pending& one) { return one.launch != nullptr; };
    const auto first = std::ranges::find_if(pending_, waits);
    if (first != pending_.end() && running_host_functions_ == 0 &&
        std::ranges::all_of(pending_,
                            [&](const Pending& one) { return !waits(one) || one.launch->has_waited_too_long(); })) {
      first->launch->end_as_deadlock();
      finish(first, {}, first->launch->fault());
      attempt_all();
    } else {
      progress_.wait_for(lock, std::chrono::milliseconds{50});
    }
  }
  lock.release();
  acknowledge(awaited);
}

void Queue::wait_for_kernels() {
  StreamClock kernels;
  for (const Pending& pending : pending_)
    if (pending.task.kernel)
      kernels.include({pending.work->timeline, pending.work->number});
  wait_for(kernels);
}

void Queue::acknowledge(const StreamClock& clock) {
  acknowledged_.join(clock);
  races.settle(acknowledged_, pending_.empty());
  all_queued_.join({});
  if (all_queued_.entries().empty())
    races.forget_all();
}

void Queue::withdraw(const Allocation& allocation) {
  for (const Pending& pending : pending_)
    if (pending.launch)
      pending.launch->withdraw(allocation);
}

cudaError_t Queue::error_on(int device) { return error_of(faults_[device]); }

bool Queue::is_in_host_function() { return is_host_function_thread; }

} // namespace weft::machine
