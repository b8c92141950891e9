#pragma once

#include <algorithm>
#include <array>
#include <optional>
#include <set>
#include <string_view>

namespace gradcheck {

/// The ways of running a gradient besides the plain one.
enum class Way { ones, unused, twice, interleaved, alias, layout };
constexpr std::array<std::string_view, 6> way_names{"ones",        "unused", "twice",
                                                    "interleaved", "alias",  "layout"};

using Ways = std::set<Way>;

constexpr std::string_view name_of(Way way) { return way_names[static_cast<std::size_t>(way)]; }

inline std::optional<Way> way_named(std::string_view name) {
  const auto* const found = std::ranges::find(way_names, name);
  if (found == way_names.end()) return std::nullopt;
  return static_cast<Way>(found - way_names.begin());
}

}  // namespace gradcheck
