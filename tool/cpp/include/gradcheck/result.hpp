#pragma once

#include <cstddef>
#include <iosfwd>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace gradcheck::inline cpp {

class [[nodiscard]] Result {
 public:
  /// A wrong entry. Of a Jacobian, the column counts from the start of its input's block. Of a vjp's
  /// gradient, the row is 0 and the column is the element.
  struct Entry {
    std::size_t row = 0;
    std::size_t column = 0;
    double got = 0;
    double expected = 0;
    double bound = 0;
  };

  struct Finding {
    std::string kind;  ///< As in the JSON report, such as "wrong_gradient".
    std::string input;
    std::string message;
    std::string cause;  ///< The slip that explains the numbers, if one does.
    std::optional<Entry> entry;
  };

  struct Data {
    std::string verdict = "error";
    std::string reason = {};
    std::optional<double> resolution = {};
    std::vector<Finding> findings = {};
    std::vector<std::string> notes = {};
    std::vector<std::vector<double>> point = {};
    std::string report = {};
  };

  Result() = default;
  explicit Result(Data data) : data_(std::move(data)) {}

  /// True only for a pass.
  explicit operator bool() const { return data_.verdict == "pass"; }
  /// "pass", "fail", "inconclusive" or "error".
  [[nodiscard]] std::string verdict() const { return data_.verdict; }
  /// Why it is inconclusive, or an error.
  [[nodiscard]] std::string reason() const { return data_.reason; }
  /// Of a pass: the smallest error that would not have passed, as a share.
  [[nodiscard]] std::optional<double> resolution() const { return data_.resolution; }
  // By value, so that a loop may run over those of a temporary.
  [[nodiscard]] std::vector<Finding> findings() const { return data_.findings; }
  [[nodiscard]] std::vector<std::string> notes() const { return data_.notes; }
  /// The values of each float input.
  [[nodiscard]] std::vector<std::vector<double>> point() const { return data_.point; }
  /// What `<<` prints.
  [[nodiscard]] std::string report() const { return data_.report; }
  [[nodiscard]] const Data& data() const { return data_; }

 private:
  Data data_;
};

std::ostream& operator<<(std::ostream& out, const Result& result);

}  // namespace gradcheck::inline cpp
