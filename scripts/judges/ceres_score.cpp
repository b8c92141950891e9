// Scores gradcheck beside ceres::GradientChecker. Exits with 1 unless gradcheck is right every time.
#include <ceres/gradient_checker.h>
#include <glog/logging.h>
#include <sys/resource.h>

#include <cstdio>
#include <ctime>
#include <gradcheck/ceres.hpp>
#include <set>

#include "ceres_costs.h"

namespace {

constexpr int points = 10;

/// With that of the copy in which gradcheck tries null Jacobians.
double processor_seconds() {
  rusage copies{};
  getrusage(RUSAGE_CHILDREN, &copies);
  timespec own{};
  clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &own);
  return own.tv_sec + copies.ru_utime.tv_sec + copies.ru_stime.tv_sec + 1e-9 * own.tv_nsec +
         1e-6 * (copies.ru_utime.tv_usec + copies.ru_stime.tv_usec);
}

struct Checker {
  std::string name;
  std::function<bool(const Sample&)> accepts;
  /// For the right and for the wrong functions.
  std::array<std::set<std::string>, 2> misjudged = {};
  std::array<int, 2> mistakes = {};
  std::array<std::vector<double>, 2> seconds = {};

  void score(const Sample& sample, const std::string& function, bool is_wrong) {
    const double began = processor_seconds();
    const bool is_accepted = accepts(sample);
    seconds[is_wrong].push_back(processor_seconds() - began);
    if (is_accepted != is_wrong) return;
    misjudged[is_wrong].insert(function);
    ++mistakes[is_wrong];
  }
};

Checker ceres_at(const char* name, double precision) {
  return {std::string("GradientChecker, ") + name, [=](const Sample& sample) {
            std::vector<const double*> blocks;
            blocks.reserve(sample.blocks.size());
            for (const Eigen::VectorXd& block : sample.blocks) blocks.push_back(block.data());
            const ceres::GradientChecker checker(sample.cost.get(),
                                                 sample.manifolds.empty() ? nullptr : &sample.manifolds, {});
            return checker.Probe(blocks.data(), precision, nullptr);
          }};
}

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

}  // namespace

int main(int argc, char** argv) {
  const std::uint64_t seed = argc > 1 ? std::stoull(argv[1]) : 0;
  FLAGS_minloglevel = google::GLOG_WARNING;
  gradcheck::Result last;
  const auto ours = [&](const Sample& sample) {
    last = gradcheck::check(sample.cost, sample.blocks, sample.manifolds);
    return static_cast<bool>(last);
  };
  std::vector<Checker> checkers{
      {"gradcheck", ours}, ceres_at("1e-4", 1e-4), ceres_at("1e-6", 1e-6), ceres_at("1e-8", 1e-8)};
  std::array<int, 2> functions{};
  int unexpected = 0;
  // One checker after another, so that none pays for what another did to the caches.
  for (Checker& checker : checkers) {
    functions = {};
    for (const Kind& kind : all_kinds()) {
      for (int fault = 0; fault <= std::ssize(kind.faults); ++fault) {
        const bool is_wrong = fault > 0;
        const std::string name = kind.name + (is_wrong ? ": " + kind.faults[fault - 1] : "");
        ++functions[is_wrong];
        std::mt19937_64 random(seed);
        for (int point = 0; point < points; ++point) {
          checker.score(kind.draw(random, fault), name, is_wrong);
          if (&checker != checkers.data() || last.verdict() == (is_wrong ? "fail" : "pass")) continue;
          ++unexpected;
          std::printf("%s, point %d: %s\n", name.c_str(), point, last.report().c_str());
        }
      }
    }
  }

  std::printf("%d right and %d wrong cost functions, at %d points each\n\n", functions[0], functions[1],
              points);
  std::printf(
      "| checker | false alarms (functions) | misses (functions) | median CPU time, right | wrong "
      "|\n|---|--:|--:|--:|--:|\n");
  for (const Checker& checker : checkers) {
    std::printf("| %s | %d (%zu) | %d (%zu) | %.2f ms | %.2f ms |\n", checker.name.c_str(),
                checker.mistakes[0], checker.misjudged[0].size(), checker.mistakes[1],
                checker.misjudged[1].size(), 1e3 * median(checker.seconds[0]),
                1e3 * median(checker.seconds[1]));
  }
  for (const Checker& checker : checkers) {
    for (const bool is_wrong : {false, true}) {
      for (const std::string& name : checker.misjudged[is_wrong])
        std::printf("%s %s %s\n", checker.name.c_str(), is_wrong ? "passes" : "rejects", name.c_str());
    }
  }
  return unexpected > 0 ? 1 : 0;
}
