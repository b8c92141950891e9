// The calls of several layers in one plan, with fewer passes. It convicts only a call that is not repeatable:
// a layer is cleared if all of its calls agree with the verified gradient, and otherwise runs on its own.
#include <cmath>
#include <numeric>

#include "checkers/function/wrong_values.h"
#include "checkers/layers/variations.h"
#include "checkers/values/kinks/neighbourhood.h"
#include "ops/kernels/arithmetic.h"

namespace gradcheck {
namespace {

class JointPlan {
 public:
  explicit JointPlan(CaseCheck& check)
      : check_(check),
        subject_(*check.subject),
        base_(check.base),
        everywhere_(subject_.places()),
        small_scale_(1 / model::dy_scale_in(subject_.precision())),
        small_(subject_.split(small_weights(base_.weights, 1, small_scale_))) {
    std::iota(everywhere_.begin(), everywhere_.end(), 0);
  }

  /// The layers that are cleared.
  std::set<Layer> run() {
    const std::vector<std::vector<int>> subsets = subsets_of(subject_);
    // Each group is sent while the one before it runs, and the first is the quickest to prepare.
    if (subject_.info().has_layouts) add_input_layouts();
    send();
    add_upstreams(subsets.empty());
    send();
    for (const std::vector<int>& places : subsets) add_subset(places);
    if (subject_.info().takes_plans) add_aliases();
    send();
    under_way_();
    std::erase_if(covered_, [&](Layer layer) { return doubted_.contains(layer); });
    return covered_;
  }

  /// A call that disagreed, and gives far other numbers when it is made again, would pass in its own layer.
  [[nodiscard]] std::optional<Finding> find_unrepeatable() const {
    for (const auto& [request, first] : disagreed_) {
      const Answers again = subject_.function->run(request);
      std::vector<int> places;
      for (const int input : request.wrt)
        places.push_back(static_cast<int>(std::ranges::find(subject_.wrt, input) - subject_.wrt.begin()));
      for (std::size_t k = 0; k < first.size() && !again[k].failure; ++k) {
        const Claims was = claims_in(first[k], places);
        const Claims is = claims_in(again[k], places);
        for (std::size_t i = 0; i < std::min(was.size(), is.size()); ++i) {
          const double share = std::sqrt(model::rerun_share(subject_.precision()));
          const double floor = share * magnitudes_of(base_.claims[places[i]].stored()).largest;
          const std::optional<Index> index = find_difference(was[i], is[i], 1, share, floor);
          if (!index || floor == 0) continue;
          const std::vector<Term> entry{{static_cast<int>(i), *index}};
          Finding finding =
              wrong_entry(subject_, {{places[i], *index}}, subject_.flatten_weights(request.queries[k].dys),
                          sum_at(was, entry), sum_at(is, entry), floor);
          finding.kind = FindingKind::nondeterministic;
          finding.message = "two backward passes on the same inputs and dy give different gradients";
          finding.source = "the second call";
          return finding;
        }
      }
    }
    return std::nullopt;
  }

 private:
  using Answers = std::vector<Answer>;
  struct Errand {
    std::vector<Layer> layers;
    std::function<bool(const Answers&)> agrees;
    Request request;
  };

  [[nodiscard]] Request pullback(const std::vector<int>& places) const {
    Request request{.mode = Mode::pullback, .wants_outputs = false};
    request.manner.shares_graph = subject_.info().takes_plans;
    for (const int place : places) request.wrt.push_back(subject_.wrt[place]);
    return request;
  }

  [[nodiscard]] Tensors constant_dys(double value) const {
    return subject_.split(Tensor::filled(subject_.y.shape(), value));
  }

  /// Empty if a gradient has the wrong shape.
  [[nodiscard]] Claims claims_in(const Answer& answer, const std::vector<int>& places) const {
    Claims claims;
    for (std::size_t k = 0; k < places.size(); ++k) {
      const Shape& shape = subject_.input(places[k]).shape();
      if (answer.gradients[k] && answer.gradients[k].shape != shape) return {};
      claims.emplace_back(answer.gradients[k], shape);
    }
    return claims;
  }

  /// `expected` has a claim for every place.
  [[nodiscard]] bool gives(const Answer& answer, const std::vector<int>& places, const Claims& expected,
                           double scale = 1) const {
    const Claims claims = claims_in(answer, places);
    if (claims.empty() || expected.empty()) return false;
    Claims wanted;
    for (const int place : places) wanted.push_back(expected[place]);
    return !find_difference(subject_, claims, wanted, scale);
  }

  /// Every special dy, and every layout of dy, on one graph that other calls surround.
  void add_upstreams(bool needs_small) {
    const TargetInfo& info = subject_.info();
    const auto has_view = [&](Layout layout) {
      return info.has_layouts && have_view(subject_.outputs, layout);
    };
    Request request = pullback(everywhere_);
    std::vector<Layer> layers{check_special_dy, check_subsets};
    if (info.takes_plans) {
      request.manner.companion = companion_of(subject_, model::companion_share, check_.seed);
      layers.insert(layers.end(), {check_layouts, check_twice, check_interleaved});
    }
    const auto ask = [&](bool is_needed, const Tensors& dys, Layout layout) {
      if (is_needed) request.queries.push_back({.dys = dys, .dy_layout = layout});
      return is_needed ? std::ssize(request.queries) - 1 : -1;
    };
    const Index plain = ask(has_view(Layout::strided), subject_.split(base_.weights), Layout::strided);
    const bool transposes = has_view(Layout::transposed);
    const Index small = ask(needs_small || (info.takes_plans && !transposes), small_, Layout::contiguous);
    const Index transposed = ask(transposes, small_, Layout::transposed);
    // Never first: a backward pass that multiplies its saved state by dy would leave that as it was.
    const Index ones = ask(true, constant_dys(1), Layout::contiguous);
    const bool broadcasts = has_view(Layout::broadcast);
    const Index broadcast =
        ask(broadcasts, broadcasts ? constant_dys(model::broadcast_dy) : Tensors(), Layout::broadcast);
    const Index zeros = ask(true, constant_dys(0), Layout::contiguous);
    add(std::move(request), layers, [=, this](const Answers& answers) {
      const Claims for_ones = claims_in(answers[ones], everywhere_);
      const Claims for_zeros = claims_in(answers[zeros], everywhere_);
      if (for_ones.empty() || for_zeros.empty() || !std::ranges::all_of(for_zeros, &Claim::is_zero) ||
          !std::ranges::all_of(for_ones, &Claim::is_finite))
        return false;
      for_base_and_ones_ = base_.claims + for_ones;
      return (plain < 0 || gives(answers[plain], everywhere_, base_.claims)) &&
             (small < 0 || gives(answers[small], everywhere_, for_base_and_ones_, small_scale_)) &&
             (transposed < 0 || gives(answers[transposed], everywhere_, for_base_and_ones_, small_scale_)) &&
             (broadcast < 0 || gives(answers[broadcast], everywhere_, for_ones, model::broadcast_dy));
    });
  }

  void add_subset(const std::vector<int>& places) {
    Request request = pullback(places);
    request.queries = {{.dys = small_}};
    add(std::move(request), {check_special_dy, check_subsets}, [this, places](const Answers& answers) {
      return gives(answers[0], places, for_base_and_ones_, small_scale_);
    });
  }

  /// Never together with a layout of dy: a kernel may take another path for such inputs.
  void add_input_layouts() {
    for (const Layout layout : {Layout::transposed, Layout::strided}) {
      if (!have_view(subject_.x, layout)) continue;
      Request request = pullback(everywhere_);
      request.layouts.inputs.assign(subject_.x.size(), layout);
      request.wants_outputs = true;
      request.queries = {{.dys = subject_.split(base_.weights)}};
      const auto has_outputs = [this](const Answers& answers) {
        return !find_output_difference(subject_, subject_.flatten_outputs(answers[0].outputs));
      };
      // A framework may have another forward kernel for calls that record no gradient.
      if (check_.checked.has_reference())
        add({.layouts = request.layouts, .queries = {Query()}}, {check_layouts}, has_outputs);
      add(std::move(request), {check_layouts}, [this, has_outputs](const Answers& answers) {
        return has_outputs(answers) && gives(answers[0], everywhere_, base_.claims);
      });
    }
  }

  void add_aliases() {
    int pairs_left = model::aliased_pairs;
    for (int dropped = 1; dropped < subject_.places(); ++dropped) {
      for (int kept = 0; kept < dropped && pairs_left > 0; ++kept) {
        if (!can_alias(check_, kept, dropped)) continue;
        --pairs_left;
        add_alias(kept, dropped);
      }
    }
  }

  void add_alias(int kept, int dropped) {
    const auto expected = std::make_shared<Claims>();
    Request copies = pullback(everywhere_);
    copies.queries = {{{{subject_.wrt[dropped], {}, subject_.input(kept)}}, subject_.split(base_.weights)}};
    add(std::move(copies), {check_alias}, [this, expected, kept, dropped](const Answers& answers) {
      *expected = claims_in(answers[0], everywhere_);
      if (expected->empty()) return false;
      (*expected)[kept] = (*expected)[kept] + (*expected)[dropped];
      return std::ranges::all_of(*expected, &Claim::is_finite);
    });
    std::vector<int> places = everywhere_;
    std::erase(places, dropped);
    Request aliased = pullback(places);
    aliased.manner.alias = {subject_.wrt[kept], subject_.wrt[dropped]};
    aliased.queries = {{.dys = subject_.split(base_.weights)}};
    add(std::move(aliased), {check_alias},
        [this, expected, places](const Answers& answers) { return gives(answers[0], places, *expected); });
  }

  void add(Request request, const std::vector<Layer>& layers, std::function<bool(const Answers&)> agrees) {
    const Index elements = subject_.size() * std::ssize(request.queries);
    if (elements_ + elements > model::elements_of_a_round_trip) send();
    covered_.insert(layers.begin(), layers.end());
    if (std::ranges::all_of(layers, [&](Layer layer) { return doubted_.contains(layer); })) return;
    elements_ += elements;
    request.is_tentative = true;
    requests_.push_back(request);
    errands_.push_back({layers, std::move(agrees), std::move(request)});
  }

  [[nodiscard]] bool went_well(const Answer& answer) const {
    return !answer.failure && std::ranges::all_of(answer.mutated, [&](const std::string& name) {
      return check_.session.written_buffers.contains(name);
    });
  }

  void send() {
    if (requests_.empty()) return;
    elements_ = 0;
    std::exchange(under_way_, [this, errands = std::exchange(errands_, {}),
                               later = subject_.function->start(std::exchange(requests_, {}))] {
      judge(errands, later());
    })();
  }

  void judge(const std::vector<Errand>& errands, const Replies& replies) {
    for (std::size_t k = 0; k < replies.size(); ++k) {
      const bool ran =
          std::ranges::all_of(replies[k], [&](const Answer& answer) { return went_well(answer); });
      if (ran && errands[k].agrees(replies[k])) continue;
      doubted_.insert(errands[k].layers.begin(), errands[k].layers.end());
      if (ran) disagreed_.emplace_back(errands[k].request, replies[k]);
    }
  }

  CaseCheck& check_;
  const Subject& subject_;
  const Trial& base_;
  std::vector<int> everywhere_;
  double small_scale_;
  Tensors small_;
  Claims for_base_and_ones_;
  Plan requests_;
  std::vector<Errand> errands_;
  Later<void> under_way_ = [] {};
  Index elements_ = 0;
  std::set<Layer> covered_;
  std::set<Layer> doubted_;
  std::vector<std::pair<Request, Answers>> disagreed_;
};

/// Cases with something to leave out, or with a lead already, take the layers one by one.
bool is_ordinary(const CaseCheck& check) {
  const Case& checked = check.checked;
  const Session& session = check.session;
  const Subject& subject = *check.subject;
  return check.options.skipped.empty() && checked.skipped.empty() && checked.overwrites.empty() &&
         checked.layouts.all_contiguous() && !session.mutation && session.declared_writes.empty() &&
         !check.not_linear && subject.y_sizes.all_finite && subject.y.size() > 0 &&
         std::ranges::all_of(check.base.claims, &Claim::is_finite);
}

}  // namespace

Assessment check_variations_together(CaseCheck& check) {
  const TargetInfo& info = check.session.info();
  const bool fits = info.is_reference
                        ? check.subject->places() > 1
                        : info.takes_plans && check.subject->size() <= model::elements_of_a_plan &&
                              check.session.time_for(0, model::calls_of_a_plan) < check.options.timeout;
  if (!fits || !is_ordinary(check)) return {};
  try {
    JointPlan plan(check);
    check.cleared = plan.run();
    return Assessment::of(plan.find_unrepeatable());
  } catch (const CutShort& mishap) {
    if (!mishap.lost) throw;
    if (!mishap.lost->timed_out) check.lost_together = mishap.lost->what();
    check.session.restart_clock();
  }
  return {};
}

}  // namespace gradcheck
