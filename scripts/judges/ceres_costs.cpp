#include "ceres_costs.h"

#include <cmath>

namespace {

using Eigen::Matrix3d;
using Eigen::MatrixXd;
using Eigen::Quaterniond;
using Eigen::Vector2d;
using Eigen::Vector3d;
using Eigen::VectorXd;
using Blocks = std::vector<VectorXd>;
using Random = std::mt19937_64;

struct Evaluation {
  VectorXd residuals;
  std::vector<MatrixXd> jacobians;
};

/// A slip in handing over the last block, which any formula can be given.
enum class Handling { right, column_major, unwritten, needs_first_block, damps_the_value };

class Formula : public ceres::CostFunction {
 public:
  using Body = std::function<Evaluation(const Blocks&)>;

  Formula(Body body, const Blocks& blocks, Handling handling) : body_(std::move(body)), handling_(handling) {
    set_num_residuals(static_cast<int>(body_(blocks).residuals.size()));
    for (const VectorXd& block : blocks)
      mutable_parameter_block_sizes()->push_back(static_cast<int>(block.size()));
  }

  bool Evaluate(const double* const* parameters, double* residuals, double** jacobians) const override {
    Blocks blocks;
    for (const int size : parameter_block_sizes())
      blocks.emplace_back(Eigen::Map<const VectorXd>(*parameters++, size));
    Evaluation result = body_(blocks);
    if (handling_ == Handling::damps_the_value && jacobians != nullptr) result.residuals *= 0.99;
    std::ranges::copy(result.residuals, residuals);
    for (std::size_t k = 0; jacobians != nullptr && k < blocks.size(); ++k) {
      const Handling handling = k + 1 == blocks.size() ? handling_ : Handling::right;
      MatrixXd& block = result.jacobians[k];
      if (jacobians[k] == nullptr || handling == Handling::unwritten) continue;
      if (handling == Handling::needs_first_block && jacobians[0] == nullptr) block.setZero();
      if (handling != Handling::column_major) block.transposeInPlace();
      std::copy_n(block.data(), block.size(), jacobians[k]);
    }
    return true;
  }

 private:
  Body body_;
  Handling handling_;
};

Sample sample(const Formula::Body& body, const Blocks& blocks,
              std::vector<const ceres::Manifold*> manifolds = {}, Handling handling = Handling::right) {
  return {std::make_unique<Formula>(body, blocks, handling), blocks, std::move(manifolds)};
}

double uniform(Random& random, double low, double high) {
  return low + (high - low) * std::ldexp(random() >> 11, -53);
}

/// Each value times a factor near 1.
VectorXd around(Random& random, std::initializer_list<double> values) {
  VectorXd drawn(values.size());
  std::ranges::transform(values, drawn.begin(), [&](double v) { return v * uniform(random, 0.8, 1.2); });
  return drawn;
}

Vector3d any_vector(Random& random, double size) {
  Vector3d v;
  for (double& entry : v) entry = uniform(random, -size, size);
  return v;
}

MatrixXd matrix(int rows, std::initializer_list<double> entries) {
  return Eigen::Map<const MatrixXd>(entries.begin(), std::ssize(entries) / rows, rows).transpose();
}

Matrix3d hat(const Vector3d& v) { return matrix(3, {0, -v.z(), v.y(), v.z(), 0, -v.x(), -v.y(), v.x(), 0}); }

Quaterniond rotation_by(const Vector3d& w) {
  const double angle = w.norm();
  const Vector3d part = w * (angle < 1e-8 ? 0.5 : std::sin(angle / 2) / angle);
  return {std::cos(angle / 2), part.x(), part.y(), part.z()};
}

Vector3d log_of(const Quaterniond& q) {
  const double sine = q.vec().norm();
  return q.vec() * (sine < 1e-10 ? 2 / q.w() : 2 * std::atan(sine / q.w()) / sine);
}

Matrix3d right_jacobian(const Vector3d& w) {
  const double a = w.norm();
  if (a < 1e-8) return Matrix3d::Identity();
  return Matrix3d::Identity() - (1 - std::cos(a)) / (a * a) * hat(w) +
         (a - std::sin(a)) / (a * a * a) * hat(w) * hat(w);
}

VectorXd any_rotation(Random& random) { return rotation_by(any_vector(random, 1)).coeffs(); }
Quaterniond quaternion(const VectorXd& block) { return Quaterniond(block.data()); }

const ceres::Manifold* rotations() {
  static const ceres::EigenQuaternionManifold manifold;
  return &manifold;
}

/// A Jacobian for a rotation from the left, as one for the four coefficients.
MatrixXd ambient(const MatrixXd& from_left, const VectorXd& q) {
  Eigen::Matrix<double, 3, 4, Eigen::RowMajor> minus;
  rotations()->MinusJacobian(q.data(), minus.data());
  return 2 * from_left * minus;
}

MatrixXd projection_jacobian(const Vector3d& p) {
  return matrix(2, {1, 0, -p.x() / p.z(), 0, 1, -p.y() / p.z()}) / p.z();
}

Sample reprojection(Random& random, int fault, double residual_size, double turn) {
  const Blocks blocks{any_vector(random, turn), any_vector(random, 0.5), around(random, {0.4, -0.3, 6})};
  const auto camera_point = [](const Blocks& x) -> Vector3d {
    return rotation_by(x[0]) * Vector3d(x[2]) + x[1];
  };
  const Vector2d seen =
      500 * camera_point(blocks).hnormalized() + any_vector(random, residual_size).head<2>();
  const auto body = [=](const Blocks& x) -> Evaluation {
    const Vector3d p = camera_point(x);
    const Matrix3d r = rotation_by(x[0]).matrix();
    const MatrixXd d = 500 * projection_jacobian(p);
    const Matrix3d chart = fault == 1 ? Matrix3d::Identity() : right_jacobian(x[0]);
    return {500 * p.hnormalized() - seen,
            {-d * r * hat(x[2]) * chart, d, d * (fault == 2 ? r.transpose() : r)}};
  };
  return sample(
      body, blocks, {},
      fault == 3 ? Handling::column_major : (fault == 4 ? Handling::needs_first_block : Handling::right));
}

Sample quaternion_reprojection(Random& random, int fault) {
  const Vector2d seen = any_vector(random, 0.2).head<2>();
  const auto body = [=](const Blocks& x) -> Evaluation {
    const Vector3d turned = quaternion(x[0]) * Vector3d(x[2]);
    const MatrixXd d = projection_jacobian(turned + x[1]);
    MatrixXd by_q = ambient(-d * hat(turned), x[0]) * (fault == 1 ? 0.5 : 1);
    if (fault == 2) by_q = MatrixXd(by_q(Eigen::all, std::vector{3, 0, 1, 2}));
    return {Vector3d(turned + x[1]).hnormalized() - seen, {by_q, d, d * quaternion(x[0]).matrix()}};
  };
  return sample(body, {any_rotation(random), around(random, {0.2, 0.1, 8}), any_vector(random, 1)},
                {rotations(), nullptr, nullptr});
}

/// Distortion in pixels, so its coefficients are tiny.
Sample intrinsics(Random& random, int fault) {
  const Vector2d ray = around(random, {0.4, -0.3});
  const auto body = [=](const Blocks& x) -> Evaluation {
    const Vector2d p = x[0][0] * ray;
    const double r2 = p.squaredNorm();
    const double k1 = x[1][0];
    const double k2 = x[1][1];
    MatrixXd by_camera(2, 3);
    by_camera << ray * (1 + 3 * k1 * r2 + (fault == 1 ? 1 : 5) * k2 * r2 * r2), Eigen::Matrix2d::Identity();
    return {p * (1 + k1 * r2 + k2 * r2 * r2) + x[0].tail<2>() - Vector2d(520, 90),
            {by_camera, p * matrix(1, {r2, (fault == 2 ? 1.001 : 1) * r2 * r2})}};
  };
  return sample(body, {around(random, {500, 320, 240}), around(random, {1e-7, 1e-14})});
}

Sample division_model(Random& random, int fault) {
  const Vector2d p = around(random, {900, 700});
  const auto body = [=](const Blocks& x) -> Evaluation {
    const double d = 1 + x[0][1] * p.squaredNorm();
    MatrixXd j(2, 2);
    j << -p / (d * x[0][0] * x[0][0]) * (fault == 2 ? -1 : 1),
        -p * p.squaredNorm() / (x[0][0] * d * (fault == 1 ? 1 : d));
    return {p / (d * x[0][0]) - Vector2d(1.6, 1.2), {j}};
  };
  return sample(body, {around(random, {500, 1e-7})});
}

Sample inverse_depth(Random& random, int fault) {
  const Vector3d ray = around(random, {0.1, 0.2, 1});
  const auto body = [=](const Blocks& x) -> Evaluation {
    const double rho = x[1][0];
    const Vector3d p = ray / rho - x[0];
    const MatrixXd d = 460 * projection_jacobian(p);
    return {460 * (p.hnormalized() - ray.hnormalized()), {-d, -d * ray / (fault == 1 ? rho : rho * rho)}};
  };
  return sample(body, {any_vector(random, 2), around(random, {2e-3})});
}

Sample imu_velocity(Random& random, int fault) {
  const Matrix3d by_bias = -0.1 * rotation_by(any_vector(random, 0.05)).matrix();
  const Vector3d measured = any_vector(random, 1);
  const auto body = [=](const Blocks& x) -> Evaluation {
    const Matrix3d back = quaternion(x[0]).matrix().transpose();
    const Vector3d change = x[2] - x[1] + Vector3d(0, 0, 0.981);
    const Matrix3d weight = Vector3d(900, 1100, 1000).asDiagonal();
    return {weight * (back * change - measured - by_bias * x[3]),
            {ambient(weight * back * hat(fault == 1 ? Vector3d(x[2] - x[1]) : change), x[0]), -weight * back,
             weight * back, -(fault == 2 ? Matrix3d::Identity() : weight) * by_bias}};
  };
  return sample(
      body, {any_rotation(random), any_vector(random, 3), any_vector(random, 3), any_vector(random, 1e-3)},
      {rotations(), nullptr, nullptr, nullptr});
}

Sample imu_rotation(Random& random, int fault) {
  const Matrix3d by_bias = -0.5 * rotation_by(any_vector(random, 0.3)).matrix();
  const Blocks blocks{any_rotation(random), any_rotation(random), any_vector(random, 0.01)};
  const Quaterniond measured =
      quaternion(blocks[0]).conjugate() * quaternion(blocks[1]) * rotation_by(any_vector(random, 0.02));
  const auto body = [=](const Blocks& x) -> Evaluation {
    const Vector3d correction = by_bias * x[2];
    const Quaterniond error =
        (measured * rotation_by(correction)).conjugate() * quaternion(x[0]).conjugate() * quaternion(x[1]);
    const Matrix3d chart = 1e3 * right_jacobian(log_of(error)).inverse();
    const Matrix3d by_second = chart * quaternion(x[1]).matrix().transpose();
    return {1e3 * log_of(error),
            {ambient(-by_second, x[0]), ambient(by_second, x[1]),
             -chart * error.matrix().transpose() *
                 (fault == 1 ? Matrix3d::Identity() : right_jacobian(correction)) * by_bias}};
  };
  return sample(body, blocks, {rotations(), rotations(), nullptr});
}

Sample bias_walk(Random& random, int fault) {
  const auto body = [=](const Blocks& x) -> Evaluation {
    const Matrix3d weight = 1e5 * Matrix3d::Identity();
    return {weight * (x[1] - x[0]), {-weight, weight}};
  };
  return sample(body, {any_vector(random, 1e-5), any_vector(random, 1e-5)}, {},
                fault == 1 ? Handling::unwritten : Handling::right);
}

Sample pose_graph(Random& random, int fault, double noise) {
  const Blocks blocks{any_vector(random, 50), any_rotation(random), any_vector(random, 50),
                      any_rotation(random)};
  const Quaterniond turn =
      quaternion(blocks[1]).conjugate() * quaternion(blocks[3]) * rotation_by(any_vector(random, noise));
  const Vector3d shift =
      quaternion(blocks[1]).conjugate() * Vector3d(blocks[2] - blocks[0]) + any_vector(random, noise);
  const auto body = [=](const Blocks& x) -> Evaluation {
    const Matrix3d back = quaternion(x[1]).matrix().transpose();
    const Vector3d error = log_of(turn.conjugate() * quaternion(x[1]).conjugate() * quaternion(x[3]));
    const Matrix3d chart = fault == 1
                               ? Matrix3d::Identity()
                               : Matrix3d(right_jacobian(fault == 2 ? Vector3d(-error) : error).inverse());
    const Matrix3d by_second = chart * quaternion(x[3]).matrix().transpose();
    const auto stacked = [](const MatrixXd& top, const MatrixXd& bottom) {
      return (MatrixXd(6, top.cols()) << top, bottom).finished();
    };
    const Matrix3d zero = Matrix3d::Zero();
    return {stacked(back * (x[2] - x[0]) - shift, error),
            {stacked(-back, zero),
             ambient(stacked(back * hat(x[2] - x[0]) * (fault == 3 ? -1 : 1), -by_second), x[1]),
             stacked(back, zero), ambient(stacked(zero, by_second), x[3])}};
  };
  return sample(body, blocks, {nullptr, rotations(), nullptr, rotations()});
}

Sample planar_pose_graph(Random& random, int fault) {
  const auto body = [=](const Blocks& x) -> Evaluation {
    const double c = std::cos(x[0][2]);
    const double s = std::sin(x[0][2]);
    const Vector3d d = x[1] - x[0];
    const MatrixXd back = matrix(3, {c, s, 0, -s, c, 0, 0, 0, 1});
    MatrixXd by_first = -back;
    by_first.col(2) += Vector3d(-s * d.x() + c * d.y(), -c * d.x() - s * d.y(), 0);
    if (fault == 1) by_first.col(0).swap(by_first.col(1));
    VectorXd error = back * d - Vector3d(1, 0.2, 0.1);
    error[2] = std::remainder(error[2], 2 * M_PI);
    return {error, {by_first, back}};
  };
  return sample(body, {any_vector(random, 3), any_vector(random, 3)});
}

Sample direction(Random& random, int fault) {
  static const ceres::SphereManifold<3> sphere;
  const Vector3d p = any_vector(random, 5);
  const auto body = [=](const Blocks& x) -> Evaluation {
    return {matrix(1, {x[0].dot(p) + x[1][0]}), {p.transpose() * (fault == 1 ? -1 : 1), matrix(1, {1})}};
  };
  return sample(body, {any_vector(random, 1).normalized(), around(random, {2})}, {&sphere, nullptr});
}

/// The error times sqrt(rho(s) / s), for its squared norm s. `loss` gives rho and its slope.
Sample robust(Random& random, int fault, double size, Vector2d (*loss)(double)) {
  const auto body = [=](const Blocks& x) -> Evaluation {
    const double s = x[0].squaredNorm();
    const Vector2d rho = loss(s);
    const double weight = std::sqrt(rho[0] / s);
    const double bend = fault == 1 ? 0 : (rho[1] * s - rho[0]) / (s * s * weight);
    return {weight * x[0], {weight * Matrix3d::Identity() + bend * x[0] * x[0].transpose()}};
  };
  return sample(body, {any_vector(random, 1).normalized() * size}, {},
                fault == 2 ? Handling::damps_the_value : Handling::right);
}

Vector2d huber(double s) {
  return s <= 1 ? Vector2d(s, 1) : Vector2d(2 * std::sqrt(s) - 1, 1 / std::sqrt(s));
}
Vector2d cauchy(double s) { return {std::log(1 + s), 1 / (1 + s)}; }
Vector2d tukey(double s) {
  return s > 1 ? Vector2d(1.0 / 3, 0) : Vector2d((1 - std::pow(1 - s, 3)) / 3, (1 - s) * (1 - s));
}

/// From the centre of the Earth, to a satellite or to a beacon nearby, with a clock bias in seconds.
Sample range(Random& random, int fault, double distance) {
  constexpr double light = 299792458;
  const Blocks blocks{around(random, {4e6, 1e6, 4.8e6}), around(random, {1e-9 * distance / 100})};
  const Vector3d other = blocks[0] + any_vector(random, 1).normalized() * distance;
  const auto body = [=](const Blocks& x) -> Evaluation {
    const double length = (x[0] - other).norm();
    return {matrix(1, {length + light * x[1][0] - distance}),
            {(x[0] - other).transpose() / (fault == 2 ? length + light * x[1][0] : length),
             matrix(1, {fault == 1 ? 3e8 : light})}};
  };
  return sample(body, blocks);
}

Sample diode(Random& random, int fault) {
  const auto body = [=](const Blocks& x) -> Evaluation {
    const double exponent = 0.65 / (x[0][1] * 0.02585);
    const double current = x[0][0] * std::expm1(exponent);
    return {matrix(1, {std::log(current / 1e-3)}),
            {matrix(1, {1 / x[0][0], exponent / std::expm1(-exponent) / (fault == 1 ? 1 : x[0][1])})}};
  };
  return sample(body, {around(random, {1e-12, 1.5})});
}

Sample atoms(Random& random, int fault) {
  const auto body = [=](const Blocks& x) -> Evaluation {
    const double r = x[0].norm();
    const double six = std::pow(x[1][1] / r, 6);
    const double slope = 4 * x[1][0] * (12 * six * six - (fault == 1 ? 12 : 6) * six);
    return {matrix(1, {4 * x[1][0] * (six * six - six)}),
            {-slope * x[0].transpose() / (r * r), matrix(1, {4 * (six * six - six), slope / x[1][1]})}};
  };
  return sample(body, {around(random, {2e-10, 3e-10, 1e-10}), around(random, {1.7e-21, 3.4e-10})});
}

Sample orbit(Random& random, int fault) {
  const auto body = [=](const Blocks& x) -> Evaluation {
    const double r = x[0].norm();
    const double cube = r * r * r;
    return {
        -x[1][0] * x[0] / cube,
        {-x[1][0] / cube * (Matrix3d::Identity() - (fault == 1 ? 2 : 3) * x[0] * x[0].transpose() / (r * r)),
         x[0] / cube * (fault == 2 ? 1 : -1)}};
  };
  return sample(body, {around(random, {1.2e11, -8e10, 3e9}), around(random, {1.3e20})});
}

Sample decay(Random& random, int fault) {
  const auto body = [=](const Blocks& x) -> Evaluation {
    const Eigen::ArrayXd t = Eigen::ArrayXd::LinSpaced(20, 0, 6e-8);
    const Eigen::ArrayXd left = (-t / x[0][1]).exp();
    MatrixXd j(20, 3);
    j << left, x[0][0] * left * t / (x[0][1] * x[0][1]), VectorXd::Constant(20, fault == 1 ? 0 : 1);
    return {x[0][0] * left + x[0][2] - 1e6 * (-t / 2e-9).exp(), {j}};
  };
  return sample(body, {around(random, {1e6, 2e-9, 10})});
}

Sample timestamp(Random& random, int fault) {
  constexpr double now = 1.7e9;
  const auto body = [=](const Blocks& x) -> Evaluation {
    const double phase = x[0][1] * (now - x[0][0]);
    return {matrix(1, {std::sin(phase)}),
            {std::cos(phase) * matrix(1, {x[0][1] * (fault == 1 ? 1 : -1), now - x[0][0]})}};
  };
  const double frequency = uniform(random, 1, 3);
  return sample(body, {Vector2d(now - uniform(random, 0.1, 0.3), frequency)});
}

template <class Draw, class... Settings>
auto with(Draw draw, Settings... settings) {
  return [=](Random& random, int fault) { return draw(random, fault, settings...); };
}

}  // namespace

std::vector<Kind> all_kinds() {
  return {{"reprojection",
           {"no right Jacobian", "rotation transposed", "column-major", "needs another block"},
           with(reprojection, 2.0, 0.5)},
          {"reprojection, at the solution", {"no right Jacobian"}, with(reprojection, 0.0, 0.5)},
          {"reprojection, no rotation", {}, with(reprojection, 2.0, 0.0)},
          {"reprojection, small-angle branch", {}, with(reprojection, 2.0, 1e-9)},
          {"reprojection, quaternion", {"half angle", "w first"}, quaternion_reprojection},
          {"intrinsics", {"chain rule in one term", "0.1% in one column"}, intrinsics},
          {"division model", {"denominator not squared", "sign"}, division_model},
          {"inverse depth", {"depth not squared"}, inverse_depth},
          {"IMU velocity", {"gravity left out", "weight left out"}, imu_velocity},
          {"IMU rotation", {"no right Jacobian of the bias"}, imu_rotation},
          {"bias walk", {"block unwritten"}, bias_walk},
          {"pose graph", {"no inverse Jacobian", "left for right", "sign"}, with(pose_graph, 0.2)},
          {"pose graph, nearly solved", {"no inverse Jacobian"}, with(pose_graph, 1e-3)},
          {"pose graph, at the solution", {}, with(pose_graph, 0.0)},
          {"planar pose graph", {"columns swapped"}, planar_pose_graph},
          {"plane on a sphere", {"sign"}, direction},
          {"Huber, inlier", {}, with(robust, 0.5, huber)},
          {"Huber, just outside", {"weight held constant"}, with(robust, 1.0001, huber)},
          {"Cauchy", {"weight held constant", "value changes"}, with(robust, 3.0, cauchy)},
          {"Tukey", {"weight held constant"}, with(robust, 0.7, tukey)},
          {"pseudorange", {"rounded speed of light", "biased range"}, with(range, 2e7)},
          {"beacon, far from the origin", {"rounded speed of light", "biased range"}, with(range, 15.0)},
          {"diode", {"factor left out"}, diode},
          {"Lennard-Jones", {"wrong power"}, atoms},
          {"orbit", {"wrong coefficient", "sign"}, orbit},
          {"decay", {"background left out"}, decay},
          {"timestamp", {"sign"}, timestamp}};
}
