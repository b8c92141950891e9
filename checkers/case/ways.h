#pragma once

#include <algorithm>
#include <array>
#include <optional>
#include <set>
#include <string_view>

namespace gradcheck {

/// The ways of running a gradient besides the plain one. Those from `forward` on run only when asked for.
enum class Way { ones, unused, twice, interleaved, alias, layout, forward, vmap, compile, autocast };
constexpr std::array<std::string_view, 10> way_names{"ones",   "unused",  "twice", "interleaved", "alias",
                                                     "layout", "forward", "vmap",  "compile",     "autocast"};
inline constexpr std::array optional_ways{Way::forward, Way::vmap, Way::compile, Way::autocast};
using Ways = std::set<Way>;

constexpr std::string_view name_of(Way way) { return way_names[static_cast<std::size_t>(way)]; }

inline std::optional<Way> way_named(std::string_view name) {
  const auto* const found = std::ranges::find(way_names, name);
  if (found == way_names.end()) return std::nullopt;
  return static_cast<Way>(found - way_names.begin());
}

/// What `--ways` or a spec's `ways` asks for.
struct AskedWays {
  static constexpr std::string_view choices = "forward, vmap, compile, autocast or all";

  /// False for a name that is none of the choices.
  bool add(std::string_view name) {
    const std::optional<Way> way = way_named(name);
    if (way >= Way::forward) named.insert(*way);
    all = all || name == "all";
    return name == "all" || way >= Way::forward;
  }
  [[nodiscard]] bool includes(Way way) const { return all || named.contains(way); }

  /// An op must have a rule for these.
  Ways named = {};
  bool all = false;
};

}  // namespace gradcheck
