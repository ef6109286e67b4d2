// Says which wait or fence a race of asynchronous work lacks.
#pragma once
#include "check/findings.hpp"
#include "check/order.hpp"

namespace weft::machine {

class History;

/// For work in a group of `family`, such as "cp.async". It has no count of later groups if it is not committed.
[[nodiscard]] std::string missing_wait(std::string_view family, std::optional<std::uint32_t> later_groups,
                                       std::string_view suffix = {});

/// For a race whose earlier access is that record of the history. The later one has an author if it is asynchronous.
[[nodiscard]] std::string missing_between(const Wave& wave, const Instruction& earlier, const Author& author,
                                          const History& history, std::uint32_t record,
                                          const std::optional<Author>& later);

} // namespace weft::machine
