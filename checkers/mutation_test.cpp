// Plants faults in the library's gradients, over generated cases, and counts those that the checker
// catches and names.
#include <gtest/gtest.h>

#include <cmath>
#include <set>

#include "checkers/claim.h"
#include "checkers/spec/generator.h"
#include "checkers/spec/reference.h"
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

  [[nodiscard]] const Shape& shape() const { return made.inputs[input].shape(); }
  [[nodiscard]] const Op& op() const { return *made.nodes[0].reference; }
};

struct Mutation {
  std::string name;
  std::string diagnosis;  ///< Words that the right one holds; empty if no cause should be expected.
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
      {"repeats overwrite", "overwrite", overwriting_repeats},
      {"constant factor", "constant factor",
       [](const Site& site) {
         return mapping(
             [factor = site.draw.pick({2.0, 0.9, 1.001, 1.00002})](const Tensor& g) { return g * factor; });
       }},
      {"sign", "sign", [](const Site&) { return mapping([](const Tensor& g) { return -g; }); }},
      {"transposed", "transposed",
       [](const Site& site) -> Fault {
         const int rank = site.shape().rank();
         if (rank < 2) return nullptr;
         return mapping(
             [rank](const Tensor& g) { return swap_axes(g, rank - 2, rank - 1).viewed_as(g.shape()); });
       }},
      {"shifted", "shifted",
       [](const Site& site) -> Fault {
         if (site.shape().rank() == 0 || site.shape().last() < 3) return nullptr;
         return mapping(
             [back = site.draw.one_in(2)](const Tensor& g) { return shift(g, g.rank() - 1, back); });
       }},
      {"not summed", "not summed", not_summing},
      {"dy ignored", "dy is ignored",
       [](const Site&) -> Fault {
         return [](const Right& right, Tensors dys) {
           for (Tensor& dy : dys) dy = dy ? Tensor::filled(dy.shape(), 1) : dy;
           return right(dys);
         };
       }},
      {"all zeros", "all zeros",
       [](const Site&) { return mapping([](const Tensor& g) { return Tensor::zeros(g.shape()); }); }},
      {"attribute ignored", "attribute", ignoring_an_attribute},
      {"one row", "confined", spoiling_a_row},
      {"one entry, by 1e-5 of the gradient", "",
       [](const Site& site) {
         return editing([entry = site.draw.below(site.shape().size())](std::span<double> g, const Tensors&) {
           g[entry] += 1.001e-5 * magnitudes_of(g).largest;
         });
       }},
  };
}

/// Whether the fault changes the gradient by 1e-5 of its size, for a gradient that is not just rounding.
bool is_visible(const Site& site, const Fault& fault) {
  Tensors dys;
  for (const Tensor& output : site.outputs) {
    dys.push_back(output.is_float() ? generate_values(output, {}, ValueStyle::plain, site.draw) : Tensor());
  }
  BuiltinTarget target;
  target.load(site.made);
  const Right right = [&](const Tensors& given) {
    return target.run({1, {site.input}, {}, false, false, {{{}, given}}})[0].gradients[0].dense().copy();
  };
  const double size = magnitudes_of(right(dys).floats()).largest;
  return size > 1e-10 && magnitudes_of((fault(right, dys) - right(dys)).floats()).largest >= 1e-5 * size;
}

struct Score {
  int planted = 0;
  int caught = 0;
  int named = 0;
};

void try_once(const Mutation& mutation, const Op& op, int number, bool full, Score& score) {
  Draw draw(stable_hash(op.name() + mutation.name, number));
  Case made = generate_case(op, draw, false);
  made.name = fmt::format("{}/{}", op.name(), number);
  const Tensors outputs = run_reference(made, made.inputs);
  const Site site{made, outputs, made.wrt[draw.below(std::ssize(made.wrt))], draw};
  const Fault fault = site.shape().size() > 0 ? mutation.plant(site) : nullptr;
  if (!fault || !is_visible(site, fault)) return;
  FaultyTarget target(site.input, fault);
  const Outcome outcome = check(made, target, {.full = full});
  ++score.planted;
  EXPECT_EQ(outcome.verdict, Verdict::fail)
      << mutation.name << " in " << describe(made) << ": " << outcome.reason;
  if (outcome.verdict != Verdict::fail) return;
  ++score.caught;
  score.named +=
      static_cast<int>(outcome.findings[0].diagnosis.find(mutation.diagnosis) != std::string::npos);
}

#ifdef GRADCHECK_SANITIZED
constexpr std::size_t op_stride = 8;  // The whole catalogue would take ten minutes there.
#else
constexpr std::size_t op_stride = 1;
#endif

TEST(Mutation, EveryPlantedFaultIsCaughtAndNineInTenAreNamed) {
  Score total;
  for (const Mutation& mutation : mutations()) {
    Score score;
    const bool is_rare = mutation.name == "repeats overwrite" || mutation.name == "not summed" ||
                         mutation.name == "attribute ignored";
    for (std::size_t k = 0; k < catalogue().size(); k += op_stride) {
      for (int number = 0; number < (is_rare ? 30 : 3); ++number)
        try_once(mutation, catalogue()[k], number, number % 3 == 2, score);
    }
    fmt::print("{:<36}{:>5} planted{:>5} caught{:>5} named\n", mutation.name, score.planted, score.caught,
               mutation.diagnosis.empty() ? 0 : score.named);
    EXPECT_TRUE(op_stride > 1 || score.planted >= 30) << mutation.name;
    if (mutation.diagnosis.empty()) continue;
    total.planted += score.planted;
    total.named += score.named;
  }
  EXPECT_GE(total.named, 0.9 * total.planted);
}

}  // namespace
}  // namespace gradcheck
