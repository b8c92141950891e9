#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <utility>
#include <vector>

// The inline namespace keeps these names apart from the engine's, which the library holds too.
namespace gradcheck::inline cpp {

/// An input, by its position among the arguments or by its name.
struct InputKey {
  InputKey(std::integral auto at) : position(static_cast<std::ptrdiff_t>(at)) {}
  InputKey(const char* called) : name(called) {}
  InputKey(std::string called) : name(std::move(called)) {}

  std::ptrdiff_t position = -1;
  std::string name;
};

struct Options {
  struct InputShape {
    InputKey input;
    std::vector<std::size_t> sizes;
  };
  struct InputDomain {
    InputKey input;
    std::string name;
  };
  struct InputRange {
    InputKey input;
    double low;
    double high;
  };
  /// Takes all float inputs end to end, and gives all outputs likewise.
  using Plain = std::function<std::vector<double>(std::span<const double>)>;

  std::string name = {};                ///< Of the function, for the report.
  std::vector<std::string> names = {};  ///< Of the inputs.
  std::vector<InputKey> wrt = {};       ///< The inputs to differentiate; by default all that hold floats.
  std::vector<InputShape> shape = {};   ///< For a flat input that is a row-major matrix or tensor.
  std::vector<InputDomain> domain = {};
  std::vector<InputRange> range = {};  ///< The function is never called outside it.
  std::size_t outputs = 0;             ///< Their number, for a function that writes to a buffer.
  std::string mode = "auto";           ///< "full" verifies every Jacobian entry on its own, at any size.
  std::uint64_t seed = 0;
  double timeout = 120;  ///< In seconds. It cannot end a call that hangs.
  double accuracy = 0;   ///< Of a function that stops early.
  double tolerance = 0;  ///< For a derivative that is approximate on purpose: a share of its largest entry.
  std::vector<double> dy = {};         ///< An upstream gradient to try as well.
  std::vector<std::string> skip = {};  ///< "ones", or for a cost function "unasked".
  Plain reference = {};                ///< The function must agree with it, and so must the derivative.
  Plain surrogate = {};                ///< Only the derivative must.
};

struct FuzzOptions {
  int runs = 100;
  std::uint64_t seed = 0;
  double time = 0;  ///< Seconds after which no further point is drawn; 0 for no limit.
};

}  // namespace gradcheck::inline cpp
