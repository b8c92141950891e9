// Plants faults in the library's gradients, over generated cases, and counts those that the checker
// catches and names.
#include <gtest/gtest.h>

#include <cmath>
#include <set>

#include "checkers/case/generator.h"
#include "checkers/case/reference.h"
#include "checkers/function/claim.h"
#include "checkers/testing.h"
#include "ops/kernels/arithmetic.h"
#include "ops/kernels/rows.h"

namespace gradcheck {
namespace {

using Fault = FaultyTarget::Fault;
using Right = FaultyTarget::RightGradient;

struct Site {
  const Case& made;
  const Tensors& outputs;
  int input;
  Draw& draw;
  double least;  ///< The smallest error that must be caught, as a share of the gradient.

  [[nodiscard]] const Shape& shape() const { return made.inputs[input].shape(); }
  [[nodiscard]] const Op& op() const { return *made.nodes[0].reference; }
};

struct Mutation {
  std::string name;
  std::optional<Mistake> mistake;           ///< Empty if no cause should be expected.
  std::function<Fault(const Site&)> plant;  ///< Null where it does not apply.
};

template <class F>
Fault mapping(const F& f) {
  return [f](const Right& right, const Tensors& dys) { return f(right(dys)); };
}

Fault overwriting_repeats(const Site& site) {
  const std::set<std::string> lookups{"gather", "gather_nd", "embedding", "take_along_axis"};
  if (!lookups.contains(site.op().name())) return nullptr;
  // Run on the elements' own numbers, the op tells which element each output reads.
  Tensors numbered = site.made.inputs;
  numbered[0] = make_rows(site.shape().size(), [](Index i) { return i + 1; })
                    .converted_to(DType::float64)
                    .viewed_as(site.shape());
  return editing([sources = run_reference(site.made, numbered)[0]](std::span<double> g, const Tensors& dys) {
    for (Index j = 0; j < sources.size(); ++j) {
      if (sources.at(j) > 0) g[static_cast<Index>(sources.at(j)) - 1] = dys[0].at(j);
    }
  });
}

Fault not_summing(const Site& site) {
  if (site.op().family != "elementwise" || site.outputs[0].size() <= site.shape().size()) return nullptr;
  const Tensor readers = view_offsets(View::broadcast(site.shape(), site.outputs[0].shape()));
  return [readers](const Right& right, const Tensors& dys) {
    Tensor first_only = dys[0].copy();
    std::set<Index> seen;
    for (Index j = 0; j < readers.size(); ++j) {
      if (!seen.insert(readers.integers()[j]).second) first_only.writable_floats()[j] = 0;
    }
    return right({first_only});
  };
}

Fault ignoring_an_attribute(const Site& site) {
  for (const Signature::Option& option : site.op().signature.options) {
    if (!option.default_value || site.made.nodes[0].is_default(option.name)) continue;
    Case plain = site.made;
    plain.nodes[0].attributes[option.name] = *option.default_value;
    try {
      const auto same_shape = [](const Tensor& a, const Tensor& b) { return a.shape() == b.shape(); };
      if (!std::ranges::equal(run_reference(plain, plain.inputs), site.outputs, same_shape)) continue;
    } catch (const OpError&) {
      continue;
    }
    return [plain, input = site.input](const Right&, const Tensors& dys) {
      Tensors inputs = plain.inputs;
      inputs[input] = track(inputs[input]);
      return backward(run_reference(plain, inputs), dys, {inputs[input]})[0].dense();
    };
  }
  return nullptr;
}

Fault spoiling_a_row(const Site& site) {
  if (site.shape().rank() < 2 || site.shape()[0] < 2 || site.shape().size() < 2 * site.shape()[0])
    return nullptr;
  const Index width = site.shape().size() / site.shape()[0];
  const Index start = site.draw.below(site.shape()[0]) * width;
  return editing([=](std::span<double> g, const Tensors&) {
    for (Index k = 0; k < width; ++k) g[start + k] *= 1.25 + unit_interval(random_bits(0, k));
  });
}

std::vector<Mutation> mutations() {
  return {
      {"repeats overwrite", Mistake::repeats_overwrite, overwriting_repeats},
      {"constant factor", Mistake::constant_factor,
       [](const Site& site) {
         return mapping(
             [factor = site.draw.pick({2.0, 0.9, 1.001, 1.00002})](const Tensor& g) { return g * factor; });
       }},
      {"sign", Mistake::sign, [](const Site&) { return mapping([](const Tensor& g) { return -g; }); }},
      {"transposed", Mistake::transposed,
       [](const Site& site) -> Fault {
         const int rank = site.shape().rank();
         if (rank < 2) return nullptr;
         return mapping(
             [rank](const Tensor& g) { return swap_axes(g, rank - 2, rank - 1).viewed_as(g.shape()); });
       }},
      {"shifted", Mistake::shifted,
       [](const Site& site) -> Fault {
         if (site.shape().rank() == 0 || site.shape().last() < 3) return nullptr;
         return mapping(
             [back = site.draw.one_in(2)](const Tensor& g) { return shift(g, g.rank() - 1, back); });
       }},
      {"not summed", Mistake::not_summed, not_summing},
      {"dy ignored", Mistake::dy_ignored,
       [](const Site&) -> Fault {
         return [](const Right& right, Tensors dys) {
           for (Tensor& dy : dys) dy = dy ? Tensor::filled(dy.shape(), 1) : dy;
           return right(dys);
         };
       }},
      {"all zeros", Mistake::all_zeros,
       [](const Site&) { return mapping([](const Tensor& g) { return Tensor::zeros(g.shape()); }); }},
      {"attribute ignored", Mistake::attribute_ignored, ignoring_an_attribute},
      {"one row", Mistake::confined, spoiling_a_row},
      {"one entry, by the least error", std::nullopt,
       [](const Site& site) {
         return editing([least = site.least, entry = site.draw.below(site.shape().size())](
                            std::span<double> g, const Tensors&) {
           g[entry] += 1.001 * least * magnitudes_of(g).largest;
         });
       }},
  };
}

/// Whether the fault changes the gradient by enough, for a gradient that is not just rounding.
bool is_visible(const Site& site, const Fault& fault, bool is_narrow_alone) {
  Tensors dys;
  for (const Tensor& output : site.outputs) {
    dys.push_back(output.is_float() ? generate_values(output, {}, ValueStyle::plain, site.draw) : Tensor());
  }
  BuiltinTarget target;
  target.load(site.made);
  const Right right = [&](const Tensors& given) {
    return target.run({Mode::pullback, {site.input}, {}, false, false, {{{}, given}}})[0]
        .gradients[0]
        .dense()
        .copy();
  };
  const double size = magnitudes_of(right(dys).floats()).largest;
  return size > (is_narrow_alone ? 1e-3 : 1e-10) &&
         magnitudes_of((fault(right, dys) - right(dys)).floats()).largest >= site.least * size;
}

enum class Held { to_itself, to_the_catalogue, to_a_reference };

/// One kind of oracle, for one dtype.
struct Path {
  const char* name;
  Means means;
  DType dtype;
  Held held;
  double least;
  int cases;  ///< For each op and mutation.
};

struct Score {
  int planted = 0;
  int caught = 0;
  int patterned = 0;
  int named = 0;
  int misnamed = 0;
};

/// What is said of the entries, such as that all are zero, is true whichever mistake led to it.
/// And the error in one entry does not follow dy.
bool is_true_all_the_same(Mistake mistake, const Mutation& mutation) {
  return mistake == Mistake::all_zeros || (mistake == Mistake::not_linear && !mutation.mistake);
}

void try_once(const Path& path, const Mutation& mutation, const Op& op, int number, Score& score) {
  Draw draw(stable_hash(op.name() + mutation.name, number));
  Case made = generate_case(op, draw, false);
  made.name = fmt::format("{}/{}", op.name(), number);
  convert_floats(made, path.dtype);
  const Tensors outputs = run_reference(made, made.inputs);
  const Site site{made, outputs, made.wrt[draw.below(std::ssize(made.wrt))], draw, path.least};
  const Fault fault = site.shape().size() > 0 ? mutation.plant(site) : nullptr;
  if (!fault || !is_visible(site, fault, path.means.only_in.has_value())) return;
  FaultyTarget target(site.input, fault, 1, path.means);
  Case shown = made;
  if (path.held != Held::to_the_catalogue) shown.nodes[0].reference = nullptr;
  if (path.held == Held::to_a_reference) shown.reference_op = op.name();
  const Outcome outcome = check(shown, target, {.full = number % 3 == 2});
  ++score.planted;
  EXPECT_EQ(outcome.verdict, Verdict::fail)
      << mutation.name << " in " << describe(made) << ": " << outcome.reason;
  if (outcome.verdict != Verdict::fail) return;
  ++score.caught;
  const std::optional<Mistake> named = outcome.findings[0].mistake;
  score.patterned += static_cast<int>(mutation.mistake.has_value());
  score.named += static_cast<int>(named && named == mutation.mistake);
  score.misnamed +=
      static_cast<int>(named && named != mutation.mistake && !is_true_all_the_same(*named, mutation));
}

#ifdef GRADCHECK_SANITIZED
constexpr std::size_t op_stride = 8;  // The whole catalogue would take ten minutes there.
#else
constexpr std::size_t op_stride = 1;
#endif

Score score_of(const Path& path) {
  Score total;
  for (const Mutation& mutation : mutations()) {
    const int before = total.planted;
    const bool is_rare = mutation.name == "repeats overwrite" || mutation.name == "not summed" ||
                         mutation.name == "attribute ignored";
    for (std::size_t k = 0; k < catalogue().size(); k += op_stride) {
      for (int number = 0; number < (is_rare ? 10 : 1) * path.cases; ++number)
        try_once(path, mutation, catalogue()[k], number, total);
    }
    EXPECT_TRUE(op_stride > 1 || total.planted - before >= 10 * path.cases) << mutation.name;
  }
  fmt::print("{}: {} planted, {} caught; {} of {} named, and {} given another cause\n", path.name,
             total.planted, total.caught, total.named, total.patterned, total.misnamed);
  // In bfloat16, more mistakes give the same numbers to within rounding.
  EXPECT_LE(total.misnamed, (path.dtype == DType::bfloat16 ? 0.03 : 0.02) * total.caught + 1);
  return total;
}

TEST(Mutation, ByDifferencesEveryPlantedFaultIsCaughtAndNineInTenAreNamed) {
  const Score score = score_of({"differences, float64", {}, DType::float64, Held::to_the_catalogue, 1e-5, 3});
  EXPECT_GE(score.named, 0.9 * score.patterned);
}

TEST(Mutation, ByTheReference) {
  for (const Path& path :
       {Path{"reference, float64", {false}, DType::float64, Held::to_the_catalogue, 1e-5, 1},
        Path{"reference, float32", {false}, DType::float32, Held::to_the_catalogue, 1e-3, 1}}) {
    const Score score = score_of(path);
    EXPECT_GE(score.named, 0.8 * score.patterned);
  }
}

TEST(Mutation, InNarrowDTypesWithoutAReference) {
  for (const Path& path : {Path{"float16 beside float64", {false}, DType::float16, Held::to_itself, 0.5, 1},
                           Path{"float32 alone", {false, false}, DType::float32, Held::to_itself, 2e-2, 1}}) {
    const Score score = score_of(path);
    EXPECT_GE(score.named, 0.75 * score.patterned);
  }
}

// A fault that is in every dtype is caught in float64, and says nothing of the comparison.
TEST(Mutation, InOneDTypeAlone) {
  using enum DType;
  using enum Held;
  for (const Path& path :
       {Path{"float32 only, beside float64", {false, true, float32}, float32, to_itself, 1e-3, 1},
        Path{"float16 only, beside float64", {false, true, float16}, float16, to_itself, 0.1, 1},
        Path{"bfloat16 only, beside float64", {false, true, bfloat16}, bfloat16, to_itself, 0.5, 1},
        Path{"bfloat16 only, beside float32", {false, false, bfloat16}, bfloat16, to_itself, 0.5, 1},
        Path{"bfloat16 only, catalogue", {false, true, bfloat16}, bfloat16, to_the_catalogue, 0.5, 1},
        Path{"bfloat16 only, named reference", {false, true, bfloat16}, bfloat16, to_a_reference, 0.5, 1}})
    score_of(path);
}

}  // namespace
}  // namespace gradcheck
