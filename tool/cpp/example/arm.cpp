// The tip of a planar arm with two links, and its Jacobian. With any argument, one sign in that is wrong.
#include <cmath>
#include <gradcheck/gradcheck.hpp>
#include <iostream>

constexpr double upper_link = 0.4;
constexpr double lower_link = 0.3;

std::vector<double> tip(std::span<const double> q) {
  return {upper_link * std::cos(q[0]) + lower_link * std::cos(q[0] + q[1]),
          upper_link * std::sin(q[0]) + lower_link * std::sin(q[0] + q[1])};
}

int main(int argc, char** /*argv*/) {
  const double planted = argc > 1 ? -1 : 1;
  const auto jacobian = [&](std::span<const double> q) {
    const double dx = -lower_link * std::sin(q[0] + q[1]);
    const double dy = lower_link * std::cos(q[0] + q[1]);
    return std::vector{dx - upper_link * std::sin(q[0]), planted * dx, dy + upper_link * std::cos(q[0]), dy};
  };
  const gradcheck::Result result =
      gradcheck::check_jacobian(tip, jacobian, {0.3, 1.1}, {.name = "tip", .names = {"q"}});
  std::cout << result;
  return result ? 0 : 1;
}
