#pragma once

#include <ceres/ceres.h>

#include <Eigen/Geometry>
#include <functional>
#include <memory>
#include <random>
#include <string>
#include <vector>

// Cost functions with analytic Jacobians, as people write them. Model-written and model-labelled.

/// A cost function at one point.
struct Sample {
  std::unique_ptr<ceres::CostFunction> cost;
  std::vector<Eigen::VectorXd> blocks;
  std::vector<const ceres::Manifold*> manifolds = {};
};

struct Kind {
  std::string name;
  std::vector<std::string> faults;
  /// With no fault if `fault` is 0, and otherwise with that one of the list, counted from 1.
  std::function<Sample(std::mt19937_64& random, int fault)> draw;
};

std::vector<Kind> all_kinds();
