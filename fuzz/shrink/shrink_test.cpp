#include "fuzz/shrink/shrink.h"

#include <gtest/gtest.h>

#include <cstdlib>

#include "checkers/testing.h"
#include "fuzz/search/search.h"
#include "fuzz/search/source.h"

namespace gradcheck {
namespace {

/// gather with two faults: a gradient that is wrong for repeats, and one that is wrong for a negative axis.
class TwoFaults : public BuiltinTarget {
 public:
  Loaded load(const Case& loaded) override {
    is_wrong_ = false;
    for (const Node& node : loaded.nodes) {
      const Features features = node.op == "gather" ? features_of(loaded) : Features();
      is_wrong_ = is_wrong_ || features.contains(Trait::repeats) ||
                  features.contains({Trait::negative_attribute, "axis"});
    }
    return BuiltinTarget::load(loaded);
  }

  std::vector<Answer> run(const Request& request) override {
    std::vector<Answer> answers = BuiltinTarget::run(request);
    for (Answer& answer : answers) {
      if (is_wrong_ && !answer.gradients.empty())
        answer.gradients[0] = Tensor::zeros(answer.gradients[0].shape);
    }
    return answers;
  }

 private:
  bool is_wrong_ = false;
};

Case shrunk(const std::string& spec) {
  TwoFaults target;
  const Case start = case_from(spec);
  return shrink({start, check(start, target, {})}, target, {}).failed;
}

TEST(Shrink, KeepsOnlyWhatTheFaultNeeds) {
  const Case small = shrunk(
      R"({"op": "gather", "inputs": {"x": {"shape": [4, 30, 7]}, "indices": [[5, 9, 20], [1, 9, 2]]}, "attrs": {"axis": 1}})");
  EXPECT_EQ(describe(small), "gather(x: float64[1], indices: [0, 0]; axis=0, batch_dims=0)");
  EXPECT_EQ(small.inputs[0].at(0), 1);
}

TEST(Shrink, CutsAGraphDownToTheFaultyNode) {
  const Case small = shrunk(R"({"inputs": {"w": {"shape": [5, 3]}, "ids": [4, 1, 4]}, "graph": [
    {"out": "a", "op": "tanh", "inputs": {"x": "w"}}, {"out": "b", "op": "gather", "inputs": {"x": "a", "indices": "ids"}},
    {"out": "c", "op": "reduce_sum", "inputs": {"x": "b"}}]})");
  EXPECT_TRUE(small.is_single_op());
  EXPECT_EQ(small.element_count(), 3);
}

TEST(Search, TwoFaultsInOneOpAreTwoFindings) {
  std::string folder = (std::filesystem::temp_directory_path() / "gradcheck-XXXXXX").string();
  ASSERT_NE(mkdtemp(folder.data()), nullptr);
  TwoFaults target;
  const SourceSettings settings;
  Source source(*find_op("gather"), settings, target.info());
  Findings findings(folder);
  Search({&source}, findings, {{}, 400, Clock::time_point::max(), {}, [&]() -> Target& { return target; }})
      .run();
  std::set<std::string> causes;
  for (const Findings::Entry& entry : findings.entries())
    causes.insert(entry.cause.features.contains(Trait::repeats) ? "repeats" : "axis");
  EXPECT_EQ(findings.size(), 2U);
  EXPECT_EQ(causes.size(), 2U);
  EXPECT_EQ(std::filesystem::remove_all(folder), 3U);
}

}  // namespace
}  // namespace gradcheck
