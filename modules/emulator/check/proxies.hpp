// Bulk copies and `wgmma` reach memory through the async proxy. It takes a `fence.proxy.async` to order a plain access
// before theirs, anywhere on the way from the one to the other.
//
// The fence copies what its threads know into agents of their own, in the same clock, so whatever passes knowledge on
// passes that on too.
//
// Libraries leave the fence out where the card needs none, and only `strict` reports those places:
//   - What `cp.async` has written, and mbarriers.
//   - A copy over what threads have read or written, if they have since passed a barrier, an arrival or a product's
//   wait.
//   - Global memory, after a fence for the device or from another block.
#pragma once
#include "check/findings.hpp"
#include "check/order.hpp"

namespace weft::machine {

/// Generic stands for both shared and global memory.
void fence_proxy(Wave& wave, LaneMask lanes, Space space);

/// The wave's accesses so far have left it.
void hand_over(Wave& wave);

/// For a plain access that happens before the lane's asynchronous one. Returns the lanes of it that lack a fence.
[[nodiscard]] LaneMask without_proxy_fence(Viewpoint& view, Site site, const Author& author, LaneMask lanes,
                                           Space space, bool is_overwritten);

} // namespace weft::machine
