#include <gtest/gtest.h>

#include <cmath>

#include "checkers/case/case_writer.h"
#include "checkers/case/generator.h"
#include "checkers/case/reference.h"
#include "checkers/testing.h"

namespace gradcheck {
namespace {

using namespace std::string_literals;

std::string error_in(const std::string& text) {
  try {
    case_from(text);
  } catch (const InputError& error) {
    return error.located();
  }
  return "no error";
}

constexpr const char* clean =
    R"({"op": "gather", "inputs": {"x": {"shape": [2, 3], "dtype": "float32"}, "indices": [1, 0]}, "attrs": {"axis": 1, "batch_dims": 1}})";

TEST(Spec, SavedFormsGiveTheCleanCase) {
  std::string little = "\xff\xfe";
  std::string big;
  for (const char c : std::string(clean)) {
    little += {c, '\0'};
    big += {'\0', c};
  }
  const std::string respelt = R"({"attrs": {"batchDims": 1.0, "axis": 1,}, /* why */ "op": "GatherV2",
    "inputs": {"indices": [1, 0.0,], "x": {"dtype": "f32", "shape": [2.0, 3]}}} // done)";
  for (const std::string& text :
       {"\xef\xbb\xbf"s + clean, "\r\n\r\n"s + clean + "\r\n", little, big, respelt, "["s + clean + ",]",
        R"({"$schema": "spec.schema.json", "cases": [)"s + clean + "]}"}) {
    EXPECT_EQ(write_spec(case_from(text)), write_spec(case_from(clean))) << text;
  }
}

TEST(Spec, BareNonFiniteNumbersAndCommentMarksInsideStrings) {
  const Case read =
      case_from(R"({"name": "a // NaN, ]", "op": "neg", "inputs": {"x": [NaN, -Infinity, "inf"]}})");
  EXPECT_EQ(read.name, "a // NaN, ]");
  EXPECT_TRUE(std::isnan(read.inputs[0].at(0)));
  EXPECT_EQ(read.inputs[0].at(1), -read.inputs[0].at(2));
}

TEST(Spec, ErrorsNameTheLineTheKeyAndTheCause) {
  const auto with_indices = [](const std::string& indices) {
    return "{\"op\": \"gather\", \"inputs\": {\"x\": [1, 2],\n\"indices\": " + indices + "}}";
  };
  const std::vector<std::pair<std::string, std::string>> cases{
      {with_indices("[1.5]"), "test.json:2: inputs.indices: expected an integer, but found 1.5"},
      {with_indices("[[0], [0, 1]]"), "test.json:2: inputs.indices: the array is ragged"},
      {with_indices("[9223372036854775808]"), "does not fit in int64"},
      {with_indices(R"({"dtype": "int32", "data": [4294967296]})"), "4294967296 does not fit in int32"},
      {with_indices(R"({"shape": [2], "data": [0]})"), "needs 2 values"},
      {with_indices("[0], \"x\": 1"), "test.json:2: x: duplicate key"},
      {with_indices("[2]"), "index_out_of_range: indices[0] = 2 is not in [0, 2)"},
      {with_indices("[0"), "test.json:2: invalid JSON"},
      {R"({"op": "neg", "inputs": {"x": 1}, "expct": {}})", "did you mean 'expect'?"},
      {R"({"op": "neg", "inputs": {"x": 1}, "attrs": {"axis": 0}})", "there is no attribute 'axis'"},
      {R"({"op": "neg", "inputs": {"x": 1}, "dy": [1, 2]})",
       "dy: the shape [2] is not that of the output, []"},
      {R"({"op": "neg", "inputs": {"x": 1}, "expect": {"grads": {"x": 1}}})", "needs the \"dy\""},
      {R"({"op": "neg", "inputs": {"x": 1}, "numeric": false})", "needs expect.grads"},
      {R"({"op": "gather", "inputs": {"x": [1], "indices": [0]}, "wrt": ["indices"]})", "has no gradient"},
      {R"({"graph": [{"op": "neg", "inputs": {"x": "z"}}], "inputs": {"x": 1}})",
       "graph[0].inputs.x: 'z' is neither"},
      {R"({"op": "neg", "inputs": {"x": {"shape": [1000000, 1000000]}}})", "limit of 100000000 elements"},
      {R"({"op": "add", "inputs": {"a": {"shape": [20000, 1]}, "b": {"shape": [20000]}}})", "--max-elements"},
      {std::string(1000000, '['), "depth limit of 64"},
  };
  for (const auto& entry : cases)
    EXPECT_NE(error_in(entry.first).find(entry.second), std::string::npos) << error_in(entry.first);
}

TEST(Spec, ABrokenLineCostsOnlyItself) {
  SpecList list;
  add_specs(clean + "\n{\"op\": \"neg\", \"inputs\": {\n\n"s + clean, "a.jsonl", list);
  ASSERT_EQ(list.errors.size(), 1U);
  EXPECT_EQ(list.errors[0].line, 2);
  ASSERT_EQ(list.specs.size(), 2U);
  EXPECT_EQ(list.specs[1].source.line(), 4);
  EXPECT_EQ(list.specs[0].name, list.specs[1].name);
}

TEST(Spec, ASweepGivesEachCombination) {
  SpecList list;
  add_specs(
      R"({"name": "s", "op": "cumsum", "inputs": {"x": {}}, "sweep": {"attrs.axis": [0, 1], "inputs.x.shape": [[2, 3], [4, 1]]}})",
      "a.json", list);
  ASSERT_EQ(list.specs.size(), 4U);
  EXPECT_EQ(list.specs[3].name, "s[attrs.axis=1,inputs.x.shape=[4,1]]");
  EXPECT_EQ(describe(read_case(list.specs[2], {})),
            "cumsum(x: float64[2, 3]; axis=1, exclusive=false, reverse=false)");
}

TEST(Spec, AnUnknownOpsIntegersAreThoseWrittenSo) {
  EXPECT_EQ(case_from(R"({"op": "mine", "inputs": {"a": [1, 2], "b": [1, 2.0]}})").wrt, std::vector<int>{1});
  EXPECT_TRUE(case_from(R"({"op": "mine", "inputs": {"a": [1, 2]}, "wrt": ["a"]})").inputs[0].is_float());
}

TEST(Spec, VariadicInputsGoByNumber) {
  std::string inputs;
  for (int i = 11; i >= 0; --i) inputs += fmt::format(R"("x{0}": [{0}],)", i);
  const Case read = case_from(R"({"op": "concat", "inputs": {)" + inputs + "}}");
  EXPECT_TRUE(std::ranges::is_sorted(run_reference(read, read.inputs)[0].floats()));
}

TEST(Spec, WrittenCasesReadBackTheSame) {
  for (const Op& op : catalogue()) {
    for (int number = 0; number < 6; ++number) {
      Draw draw(stable_hash(op.name(), number));
      Case made = generate_case(op, draw);
      made.name = op.name();
      if (number % 3 == 1) plant_bad_index(made, draw);
      if (number % 3 == 2) grow_graph(made, draw);
      const Case read = case_from(write_spec(made));
      // A graph's inputs come back in the order of their names.
      const std::string expected = write_spec(made.is_single_op() ? made : read);
      EXPECT_EQ(write_spec(case_from(write_spec(read))), expected);
      EXPECT_EQ(read.element_count(), made.element_count());
    }
  }
}

TEST(Spec, DerivedNamesNeverChange) { EXPECT_EQ(case_from(clean).name, "gather/feaef9af3d90"); }

}  // namespace
}  // namespace gradcheck
