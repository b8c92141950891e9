#include "checkers/function/on_domains.h"

#include <algorithm>
#include <numeric>

#include "ops/kernels/arithmetic.h"

namespace gradcheck {
namespace {

/// The map onto one input's domain, at one point.
class Chart {
 public:
  Chart(const InputTraits& traits, const Tensor& point)
      : dtype_(point.dtype()),
        free_(track(point.converted_to(DType::float64))),
        mapped_(traits.retracted(free_)) {}

  [[nodiscard]] Tensor mapped() const { return mapped_.detached(); }
  [[nodiscard]] Tensor pull(const Tensor& gradient) const {
    return backward({mapped_}, {gradient.converted_to(DType::float64)}, {free_})[0].dense();
  }
  [[nodiscard]] Tensor push(const Tensor& tangent) const {
    return push_forward({mapped_}, {free_}, {tangent.converted_to(DType::float64)})[0].converted_to(dtype_);
  }
  /// What the map's own curvature adds to a second pullback.
  [[nodiscard]] Tensor bend(const Tensor& gradient, const Tensor& ddx) const {
    const Tensor pulled =
        backward({mapped_}, {gradient.converted_to(DType::float64)}, {free_}, Differentiable::yes)[0].dense();
    return backward({pulled}, {ddx.converted_to(DType::float64)}, {free_})[0].dense();
  }

 private:
  DType dtype_;
  Tensor free_;
  Tensor mapped_;
};

/// By input.
using Charts = std::map<int, Chart>;

class OnDomains : public Wrapper {
 public:
  OnDomains(FunctionPointer inner, const Case& checked) : Wrapper(std::move(inner)), case_(checked) {
    for (const int input : checked.float_inputs()) {
      if (checked.traits_of(input).domain && checked.inputs[input].size() > 0)
        base_.emplace(input, Chart(checked.traits_of(input), checked.inputs[input]));
    }
  }

  [[nodiscard]] std::vector<Answer> run(Request request) const override {
    const Request asked = request;
    const std::vector<Charts> charts = lower(request);
    std::vector<Answer> answers = Wrapper::run(request);
    if (asked.mode == Mode::values || asked.mode == Mode::pushforward) return answers;
    for (std::size_t k = 0; k < answers.size(); ++k) {
      if (answers[k].failure) continue;
      const Tensors bends = bends_of(request, k, asked.queries[k], charts[k]);
      for_each_place(asked, charts[k], [&](std::size_t place, const Chart& chart) {
        Gradient& gradient = answers[k].gradients[place];
        if (!fits(gradient, chart)) return;
        gradient = chart.pull(gradient.dense());
        if (bends[place]) gradient = gradient.values + bends[place];
      });
    }
    return answers;
  }

  void restate(Witness& witness) const override {
    const Request asked = witness.request;
    const Charts charts = lower(witness.request)[0];
    if (!witness.terms.empty() && (asked.mode == Mode::pullback || asked.mode == Mode::second_pullback)) {
      const Tensors bends = bends_of(witness.request, 0, asked.queries[0], charts);
      for_each_place(asked, charts, [&](std::size_t place, const Chart& chart) {
        restate_terms(witness, static_cast<int>(place), chart, bends[place]);
      });
    }
    Wrapper::restate(witness);
  }

 private:
  static bool fits(const Gradient& gradient, const Chart& chart) {
    return gradient && gradient.shape == chart.mapped().shape();
  }

  template <class Visit>
  static void for_each_place(const Request& request, const Charts& charts, const Visit& visit) {
    for (std::size_t place = 0; place < request.wrt.size(); ++place) {
      if (charts.contains(request.wrt[place])) visit(place, charts.at(request.wrt[place]));
    }
  }

  /// An entry of the free gradient is a weighted sum of entries of the target's.
  static void restate_terms(Witness& witness, int place, const Chart& chart, const Tensor& bend) {
    Tensor picked = Tensor::zeros(chart.mapped().shape());
    for (const Term& term : witness.terms) {
      if (term.tensor == place) picked.writable_floats()[term.index] += term.sign;
    }
    std::erase_if(witness.terms, [&](const Term& term) { return term.tensor == place; });
    const Tensor factors = chart.push(picked);
    for (Index i = 0; i < factors.size(); ++i) {
      if (factors.at(i) != 0) witness.terms.push_back({place, i, factors.at(i)});
    }
    const double shift =
        bend ? std::inner_product(bend.floats().begin(), bend.floats().end(), picked.floats().begin(), 0.0)
             : 0;
    witness.low -= shift;
    witness.high -= shift;
  }

  /// Replaces the edits of inputs with a domain by the whole tensors that they map to.
  Charts lower(Point& point) const {
    Charts charts = base_;
    for (const auto& base : base_) {
      const int input = base.first;
      const auto is_other = [&](const Edit& edit) { return edit.input != input; };
      const auto own = std::stable_partition(point.begin(), point.end(), is_other);
      if (own == point.end()) continue;
      const Tensor& start = case_.inputs[input];
      const Chart chart(case_.traits_of(input), edited(case_.inputs, Point(own, point.end()))[input]);
      point.erase(own, point.end());
      // Rounded values lie a little off the domain, and the map must not jump at them.
      const Tensor moved = chart.mapped() + (start - base.second.mapped());
      point.push_back({input, {}, session().info().is_reference ? moved : moved.converted_to(start.dtype())});
      charts.insert_or_assign(input, chart);
    }
    return charts;
  }

  std::vector<Charts> lower(Request& request) const {
    if (request.manner.companion) lower(*request.manner.companion);
    std::vector<Charts> charts;
    for (Query& query : request.queries) {
      for_each_place(request, charts.emplace_back(lower(query.point)),
                     [&](std::size_t place, const Chart& chart) {
                       for (Tensors* const directions : {&query.ddxs, &query.tangents}) {
                         if (place < directions->size() && (*directions)[place])
                           (*directions)[place] = chart.push((*directions)[place]);
                       }
                     });
    }
    return charts;
  }

  /// By place, and absent below second order. They need the first gradient, which takes a call.
  [[nodiscard]] Tensors bends_of(const Request& lowered, std::size_t k, const Query& asked,
                                 const Charts& charts) const {
    Tensors bends(lowered.wrt.size());
    if (lowered.mode != Mode::second_pullback) return bends;
    const Query& query = lowered.queries[k];
    const Answer first = Wrapper::run({.mode = Mode::pullback,
                                       .wrt = lowered.wrt,
                                       .wants_outputs = false,
                                       .queries = {{query.point, query.dys}},
                                       .manner = {lowered.manner.unused}})[0];
    for_each_place(lowered, charts, [&](std::size_t place, const Chart& chart) {
      if (!first.failure && fits(first.gradients[place], chart) && asked.ddxs[place])
        bends[place] = chart.bend(first.gradients[place].dense(), asked.ddxs[place]);
    });
    return bends;
  }

  const Case& case_;
  Charts base_;
};

}  // namespace

FunctionPointer on_domains(FunctionPointer function, const Case& checked) {
  const bool has_any =
      std::ranges::any_of(checked.traits, [](const auto& named) { return named.second.domain.has_value(); });
  return has_any ? std::make_shared<OnDomains>(std::move(function), checked) : std::move(function);
}

Tensor along_domain(const Case& checked, int input, const Tensor& gradient) {
  const InputTraits traits = checked.traits_of(input);
  return traits.domain && gradient.size() > 0 ? Chart(traits, checked.inputs[input]).pull(gradient)
                                              : gradient;
}

}  // namespace gradcheck
