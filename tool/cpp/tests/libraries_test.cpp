// Eigen and Ceres.
#include <Eigen/Geometry>
#include <Eigen/SparseCore>
#include <csignal>

#include "expect.h"
#include "gradcheck/ceres.hpp"
#include "gradcheck/eigen.hpp"

namespace {

TEST(Eigen, MatricesAreReadInTheirOwnOrder) {
  Eigen::MatrixXd a(2, 3);
  a << 1, 2, 3, 4, 5, 6;
  const Eigen::Vector3d x(0.1, 0.2, 0.3);
  const auto times = [&](const Eigen::Ref<const Eigen::VectorXd>& v) { return a * v; };
  EXPECT_GRADS(gradcheck::check_jacobian(
      times, [&](Span) { return a; }, x));
  EXPECT_TRUE(says(gradcheck::check_jacobian(
                       times, [&](Span) { return a.transpose(); }, x),
                   "fail", "it is transposed"));
  const auto corner = [](const Eigen::MatrixXd& m) { return m(0, 1) * m(1, 2); };
  const auto gradient = [](double dy, const Eigen::MatrixXd& m) {
    Eigen::Matrix<double, 2, 3, Eigen::RowMajor> dm;
    dm << 0, dy * m(1, 2), 0, 0, 0, dy * m(0, 1);
    return dm;
  };
  EXPECT_GRADS(gradcheck::check(corner, gradient, a));
  EXPECT_GRADS(gradcheck::check_gradient([](const Eigen::Quaterniond& q) { return q.w(); },
                                         [](Span) {
                                           return Values{0, 0, 0, 1};
                                         },
                                         Eigen::Quaterniond::Identity()));
}

TEST(Eigen, SparseJacobiansAndInputs) {
  using Sparse = Eigen::SparseMatrix<double>;
  const auto f = [](Span x) { return Values{x[0] * x[2], x[1]}; };
  const auto check = [&](bool is_whole) {
    const auto jacobian = [&](Span x, Sparse& j) {
      j.insert(0, 0) = x[2];
      j.insert(1, 1) = 1;
      if (is_whole) j.insert(0, 2) = x[0];
    };
    return gradcheck::check_jacobian(f, jacobian, {1, 2, 3});
  };
  EXPECT_GRADS(check(true));
  EXPECT_TRUE(says(check(false), "fail", "row 0, column 2 is left unwritten"));
  Sparse m(2, 2);
  m.insert(0, 1) = 2;
  m.insert(1, 0) = 3;
  const auto gradient = [](const Sparse& s) { return std::vector<Values>{{9, 2 * s.coeff(0, 1)}, {0, 9}}; };
  EXPECT_GRADS(
      gradcheck::check_gradient([](const Sparse& s) { return s.coeff(0, 1) * s.coeff(0, 1); }, gradient, m));
}

enum class Fault { none, sign, unwritten, value, shared, null, overrun, refuses };

/// r = (w * q[0], w * q[1] * q[3]), for a quaternion q and a weight w.
class Weighted : public ceres::CostFunction {
 public:
  explicit Weighted(Fault fault) : fault_(fault) {
    set_num_residuals(2);
    *mutable_parameter_block_sizes() = {4, 1};
  }

  bool Evaluate(const double* const* x, double* r, double** j) const override {
    const double* const q = x[0];
    const double w = x[1][0];
    r[0] = w * q[0] + (fault_ == Fault::value && j != nullptr ? 0.01 : 0);
    r[1] = w * q[1] * q[3];
    if (j == nullptr) return fault_ != Fault::refuses;
    if (j[0] != nullptr || fault_ != Fault::shared) kept_ = q[1] * q[3];
    if (j[0] == nullptr && fault_ == Fault::null) (void)std::raise(SIGSEGV);
    if (j[0] != nullptr)
      std::ranges::copy(Values{w, 0, 0, 0, 0, w * q[3], 0, w * q[1] * (fault_ == Fault::sign ? -1 : 1)},
                        j[0]);
    if (j[1] == nullptr || fault_ == Fault::unwritten) return true;
    j[1][0] = q[0];
    j[1][1] = kept_;
    if (fault_ == Fault::overrun) j[1][2] = 0;
    return true;
  }

 private:
  Fault fault_;
  mutable double kept_ = 0;
};

TEST(Ceres, EachFaultIsNamed) {
  const double q[] = {0.5, 0.5, -0.5, 0.5};
  const double w = 2;
  const ceres::QuaternionManifold sphere;
  const std::vector<std::pair<Fault, std::string>> faults{
      {Fault::sign, "tangent space"},
      {Fault::unwritten, "jacobians[1] is left unwritten"},
      {Fault::value, "the value changes when derivatives are asked for"},
      {Fault::shared, "wrong when jacobians[0] is null"},
      {Fault::null, "dies when jacobians[0] is null"},
      {Fault::overrun, "past the end of jacobians[1]"},
      {Fault::refuses, "Evaluate returned false"}};
  EXPECT_GRADS(gradcheck::check(Weighted(Fault::none), {q, &w}, {&sphere, nullptr}));
  for (const auto& [fault, words] : faults)
    EXPECT_TRUE(says(gradcheck::check(Weighted(fault), {q, &w}, {&sphere, nullptr}), "fail", words));
  EXPECT_TRUE(
      says(gradcheck::check(Weighted(Fault::sign), {q, &w}), "fail", "the sign is wrong in row 1, column 3"));
  EXPECT_GRADS(gradcheck::check(Weighted(Fault::null), {q, &w}, {.skip = {"unasked"}}));
  EXPECT_GRADS(gradcheck::check(Weighted(Fault::unwritten), {q, &w}, {.wrt = {0}}));
  const ceres::SubsetManifold last_is_fixed(4, {3});
  EXPECT_GRADS(gradcheck::check(Weighted(Fault::sign), {q, &w}, {&last_is_fixed, nullptr}));
}

TEST(Ceres, BlocksAndManifoldsComeInManyForms) {
  const auto cost = std::make_unique<Weighted>(Fault::none);
  std::vector<Values> blocks{{0.5, 0.5, -0.5, 0.5}, {2}};
  std::vector<double*> pointers{blocks[0].data(), blocks[1].data()};
  const ceres::QuaternionManifold sphere;
  const std::vector<const ceres::Manifold*> manifolds{&sphere, nullptr};
  EXPECT_GRADS(gradcheck::check(cost, blocks));
  EXPECT_GRADS(gradcheck::check(cost.get(), pointers, manifolds));
  EXPECT_GRADS(gradcheck::check(*cost, pointers.data(), &manifolds, {.seed = 1}));
  EXPECT_GRADS(gradcheck::check(*cost, {{0.5, 0.5, -0.5, 0.5}, {2.0}}, gradcheck::Options{.seed = 1}));
  EXPECT_TRUE(says(gradcheck::check(cost, {blocks[0]}), "error", "has 2 parameter blocks, but was given 1"));
  EXPECT_TRUE(says(gradcheck::check(cost, {blocks[1], blocks[0]}), "error", "block 0 has 1 values"));
  EXPECT_TRUE(says(gradcheck::check(cost, blocks, {&sphere}), "error", "1 manifolds"));
  EXPECT_TRUE(says(gradcheck::check(cost, blocks, {nullptr, &sphere}), "error", "ambient size is 4"));
}

}  // namespace
