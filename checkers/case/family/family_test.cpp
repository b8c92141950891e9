#include <gtest/gtest.h>

#include "checkers/case/case_writer.h"
#include "checkers/case/family/case_family.h"
#include "checkers/case/family/size_draws.h"
#include "checkers/case/generator.h"
#include "ops/limits.h"

namespace gradcheck {
namespace {

Spec only_spec_in(const std::string& text) {
  SpecList list;
  add_specs(text, "family.json", list);
  if (!list.errors.empty()) throw InputError(list.errors[0]);
  return list.specs.at(0);
}

std::string family_refusal(const std::string& dims, const std::string& tensor) {
  try {
    const CaseFamily family(
        only_spec_in(R"({"op": "f", "dims": )" + dims + R"(, "inputs": {"x": )" + tensor + "}}"), {});
  } catch (const InputError& error) {
    return error.located();
  }
  return "accepted";
}

constexpr const char* csr_family =
    R"({"op": "csr", "dims": {"m": [0, 64], "k": [1, 70000], "n": {"one_of": [1, 33]}, "nnz": [0, "3*m"]},
  "inputs": {"rowptr": {"shape": ["m+1"], "dtype": "int32", "offsets_into": "nnz"},
             "col": {"shape": ["nnz"], "index_into": "k"}, "b": {"shape": ["n"], "range": [0.5, 1]}},
  "attrs": {"half": {"dim": "m // 2"}, "record": {"dim": 1, "other": 2}}})";

TEST(SizeExpression, FollowsPython) {
  const Sizes sizes{{"a", 7}, {"b_2", 2}};
  const auto value = [&](const char* text) {
    return SizeExpression(Json::of(std::string(text)), "").evaluate(sizes);
  };
  EXPECT_EQ(value("a + b_2*3"), 13);
  EXPECT_EQ(value(" (a+b_2) * 3.0 "), 27);
  EXPECT_EQ(value("a-b_2-1"), 4);
  EXPECT_EQ(value("a*3//b_2*2"), 20);
  EXPECT_EQ(value("-a//b_2"), -4);
  EXPECT_EQ(value("a//(b_2-2)"), std::nullopt);
  EXPECT_EQ(value("a*9223372036854775807"), std::nullopt);
}

TEST(CaseFamily, ErrorsNameThePlaceAndTheCause) {
  const std::string deep = std::string(17, '(') + "a" + std::string(17, ')');
  const std::vector<std::array<std::string, 3>> refused{
      {"{}", R"({"shape": ["a+"]})",
       "family.json:1: inputs.x.shape: the size expression \"a+\" needs a name"},
      {"{}", R"({"shape": ["a/2"]})", "needs // for a division at character 2"},
      {"{}", R"({"shape": [")" + deep + R"("]})", "over the limit of 16 levels"},
      {"{}", R"({"shape": [")" + std::string(100000, '(') + R"("]})", "over the limit of 256 characters"},
      {R"({"a": "b+1", "b": [0, "a"]})", R"({"shape": ["a"]})",
       "dims.a: the sizes depend on each other in a cycle: a -> b -> a"},
      {R"({"a": [5, 2]})", R"({"shape": ["a"]})", "dims.a: the family has no member"},
      {R"({"a": {"one_of": []}})", R"({"shape": ["a"]})", "dims.a: an empty list"},
      {R"({"a": [1, 3]})", R"({"shape": ["a-4"]})", "inputs.x.shape: the family has no member"},
      {R"({"a": 0})", R"({"shape": [2], "index_into": "a"})",
       "inputs.x.index_into: the family has no member"},
      {R"({"a": [1, 2]})", R"({"shape": [1], "offsets_into": "a"})", "no valid offsets exist"},
      {R"({"a": [1, 2]})", R"({"data": [5], "index_into": "a"})", "x[0] = 5 is not in [0, 2)"},
      {"{}", R"({"shape": ["a"], "dtype": "float32", "index_into": 2})", "needs an integer dtype"},
      {"{}", R"({"shape": ["a"], "index_onto": 2})", "did you mean 'index_into'"},
      {R"({"a": [1e9, 2e9]})", R"({"shape": ["a"]})", "over the limit"}};
  for (const auto& [dims, tensor, words] : refused) {
    const std::string error = family_refusal(dims, tensor);
    EXPECT_NE(error.find(words), std::string::npos) << error;
  }
  EXPECT_EQ(family_refusal(R"({"a": {"oneOf": [2.0, "3"]}, "b": null})", R"({"shape": ["a", "b", 2.0]})"),
            "accepted");
}

TEST(CaseFamily, MembersLieInsideAndReadBack) {
  const CaseFamily family(only_spec_in(csr_family), {});
  Draw draw(1);
  std::set<std::string> spoilt;
  for (Index number = 0; number < 300; ++number) {
    Case member = family.numbered(number, draw, true);
    const Sizes& sizes = member.membership->sizes;
    ASSERT_TRUE(family.sizes().holds(member, sizes));
    ASSERT_LE(sizes.at("nnz"), 3 * sizes.at("m"));
    ASSERT_EQ(member.nodes[0].attributes.at("half"), Attribute(sizes.at("m") / 2));
    ASSERT_NE(member.nodes[0].attributes.at("record").as<Attribute::Record>(), nullptr);
    for (const auto& rule : member.index_rules) ASSERT_TRUE(obeys(member.inputs[rule.first], rule.second));
    ASSERT_TRUE(plant_bad_index(member, draw));
    const auto [input, violation] = member.broken_index_rule().value();
    const bool is_inner = violation.position > 0 && violation.position + 1 < member.inputs[input].size();
    spoilt.insert(member.input_names[input] +
                  (violation.falls ? " falls" : (violation.value < 0 ? " negative" : " large")) +
                  (is_inner ? " inside" : ""));
    if (number % 30 > 0) continue;
    const std::string written = write_spec(member);
    ASSERT_FALSE(is_family(only_spec_in(written)));
    ASSERT_EQ(write_spec(read_case(only_spec_in(written), {})), written);
  }
  for (const char* way :
       {"col negative", "col large", "rowptr falls inside", "rowptr large inside", "rowptr negative"})
    EXPECT_TRUE(spoilt.contains(way)) << way;
}

TEST(CaseFamily, SizesFavourEdgesAndReachEveryMember) {
  const SizeFamily wide(
      parse_json(R"({"dims": {"a": [0, 70000], "b": [1, 40]}, "inputs": {"x": {"shape": ["a", "b"]}}})"));
  Draw draw(1);
  std::set<Index> seen;
  double largest = 0;
  for (int k = 0; k < 10000; ++k) {
    const Sizes sizes = draw_sizes(wide, draw, element_limit()).value();
    seen.insert(sizes.at("a"));
    largest = std::max(largest, *wide.elements_at(sizes));
  }
  for (const Index size :
       {0, 1, 13, 63, 64, 65, 127, 255, 256, 257, 32767, 32768, 65535, 65536, 65537, 70000})
    EXPECT_TRUE(seen.contains(size)) << size;
  EXPECT_GT(largest, 1e6);
}

TEST(CaseFamily, ADimIsAPlainObjectOutsideAFamily) {
  const Case plain = read_case(
      only_spec_in(R"({"op": "f", "inputs": {"x": {"shape": ["2*3"]}}, "attrs": {"a": {"dim": "n"}}})"), {});
  EXPECT_EQ(plain.inputs[0].size(), 6);
  EXPECT_NE(plain.nodes[0].attributes.at("a").as<Attribute::Record>(), nullptr);
}

}  // namespace
}  // namespace gradcheck
