#include "checkers/function/subject.h"

#include <cmath>

#include "checkers/error_model.h"
#include "ops/kernels/arithmetic.h"
#include "ops/kernels/views.h"
#include "ops/random.h"
#include "ops/vectorise.h"

namespace gradcheck {
namespace {

GRADCHECK_VECTORISED void fill_weights(double* __restrict out, const double* __restrict y, Index first,
                                       Index last, std::uint64_t seed, int bits, double largest) {
  for (Index j = first; j < last; ++j) {
    const double weight = signed_unit(random_bits(seed, j), bits);
    out[j] = std::abs(y[j]) < largest ? weight : 0;
  }
}

[[noreturn]] void fail_call(const Function& function, Failure failure, Witness witness) {
  function.restate(witness);
  throw CallFailed{std::move(failure), std::make_shared<Witness>(std::move(witness))};
}

Request values_at(std::vector<Point> points) {
  Request request;
  for (Point& point : points) request.queries.push_back({std::move(point)});
  return request;
}

Plan plan_of(Request request) {
  Plan plan;
  plan.push_back(std::move(request));
  return plan;
}

}  // namespace

void for_each_task(const Subject& subject, Index count, const std::function<Later<void>(Index)>& start) {
  if (subject.info().thread_safe) return parallel_for(count, [&](Index task) { start(task)(); });
  Later<void> under_way = [] {};
  for (Index task = 0; task < count; ++task) std::exchange(under_way, start(task))();
  under_way();
}

Tensor small_weights(const Tensor& weights, double added, double scale) {
  return map(weights, [=](double w) { return w == 0 ? 0 : (w + added) * scale; });
}

Tensors outputs_of(const Function& function) {
  const Request request{.queries = {Query()}};
  Answer answer = std::move(function.run(request)[0]);
  if (answer.failure) fail_call(function, *answer.failure, {request});
  return std::move(answer.outputs);
}

Subject::Subject(FunctionPointer evaluated, Inputs inputs, Tensors results, Rounding accuracy)
    : Inputs(std::move(inputs)),
      function(std::move(evaluated)),
      outputs(std::move(results)),
      rounding(accuracy) {
  DType narrowest = DType::float64;
  for (const Tensor& output : outputs) {
    if (output.is_float()) narrowest = less_precise(narrowest, output.dtype());
  }
  rounding.precision = less_precise(rounding.precision, narrowest);
  y = flatten_outputs(outputs);
  use_outputs_below(largest_finite(narrowest));  // Some frameworks write this in place of infinity.
}

void Subject::use_outputs_below(double limit) {
  largest_output_ = limit;
  y_sizes = magnitudes_of(y.floats());
  if (y_sizes.largest >= largest_output_) {
    std::vector<double> usable;
    std::ranges::copy_if(y.floats(), std::back_inserter(usable), [&](double v) { return is_usable(v); });
    y_sizes = magnitudes_of(usable);
    y_sizes.all_finite = false;
  }
  natural_scale = y_sizes.largest > 0 ? std::max(y_sizes.largest, rounding.absolute_scale) : 1;
  if (natural_scale > model::saturation_scale) {
    double of_inputs = 1;
    for (const int input : wrt) of_inputs = std::max(of_inputs, magnitudes_of(x[input].floats()).mean);
    natural_scale = std::max(natural_scale / of_inputs, model::saturation_scale);
  }
}

Tensor Subject::flatten_outputs(const Tensors& tensors) const {
  const auto alike = [](const Tensor& a, const Tensor& b) {
    return a.is_float() == b.is_float() && (!a.is_float() || a.shape() == b.shape());
  };
  if (!std::ranges::equal(tensors, outputs, alike)) return Tensor::filled(y.shape(), std::nan(""));
  Tensors parts;
  for (const Tensor& tensor : tensors) {
    if (tensor.is_float()) parts.push_back(tensor.viewed_as({tensor.size()}));
  }
  if (parts.empty()) return Tensor::zeros({0});
  return parts.size() == 1 ? parts[0] : concatenate(parts, 0);
}

Subject Subject::twin(Session& session, const Case& other) const {
  Subject same = function->twin(session, other);
  same.wrt = wrt;
  return same;
}

int Subject::place_of(const std::string& name) const {
  return static_cast<int>(std::ranges::find_if(wrt, [&](int i) { return names[i] == name; }) - wrt.begin());
}

Index Subject::size() const {
  Index total = y.size();
  for (const Tensor& tensor : x) total += tensor.size();
  return std::max<Index>(total, 1);
}

Tensor Subject::random_weights(std::uint64_t seed) const {
  Tensor weights = Tensor::uninitialised(y.shape());
  const int bits = model::weight_bits(precision());
  parallel_chunks(y.size(), chunk_elements, [&](Index first, Index last) {
    fill_weights(weights.writable_floats().data(), y.floats().data(), first, last, seed, bits,
                 largest_output_);
  });
  return weights;
}

Tensor Subject::on_usable_outputs(const Tensor& weights) const {
  if (y_sizes.all_finite) return weights;
  Tensor kept = weights.copy();
  for (Index j = 0; j < kept.size(); ++j) {
    if (!is_usable(y.floats()[j])) kept.writable_floats()[j] = 0;
  }
  return kept;
}

Tensor Subject::on_outputs(const Tensor& weights, const std::function<bool(int)>& keep) const {
  Tensor kept = weights.copy();
  Index start = 0;
  for (const int k : float_outputs()) {
    if (!keep(k)) std::ranges::fill(kept.writable_floats().subspan(start, outputs[k].size()), 0);
    start += outputs[k].size();
  }
  return kept;
}

std::vector<int> Subject::float_outputs() const {
  std::vector<int> found;
  for (int k = 0; k < std::ssize(outputs); ++k) {
    if (outputs[k].is_float()) found.push_back(k);
  }
  return found;
}

Tensor Subject::flatten_weights(const Tensors& dys) const {
  Tensors full = outputs;
  for (std::size_t k = 0; k < full.size(); ++k) {
    if (full[k].is_float())
      full[k] = dys[k] ? dys[k].converted_to(full[k].dtype()) : Tensor::zeros(full[k].shape());
  }
  return flatten_outputs(full).converted_to(DType::float64);
}

Tensors Subject::split(const Tensor& weights) const {
  Tensors dys;
  Index start = 0;
  for (const Tensor& output : outputs) {
    if (!output.is_float()) {
      dys.emplace_back();
      continue;
    }
    const Tensor part = output.size() == weights.size() ? weights : narrow(weights, 0, start, output.size());
    dys.push_back(part.viewed_as(output.shape()).converted_to(output.dtype()));
    start += output.size();
  }
  return dys;
}

Term Subject::output_entry(Index flat) const {
  int k = 0;
  for (; !outputs[k].is_float() || flat >= outputs[k].size(); ++k)
    flat -= outputs[k].is_float() ? outputs[k].size() : 0;
  return {k, flat};
}

Tensors Subject::forward(std::vector<Point> points) const {
  return outputs_from(function->run(values_at(std::move(points))));
}

Later<Tensors> Subject::start_forward(std::vector<Point> points) const {
  return [this, later = function->start(plan_of(values_at(std::move(points))))] {
    return outputs_from(later()[0]);
  };
}

Tensors Subject::outputs_from(const std::vector<Answer>& answers) const {
  Tensors results;
  for (const Answer& answer : answers) {
    results.push_back(answer.failure ? Tensor::filled(y.shape(), std::nan(""))
                                     : flatten_outputs(answer.outputs));
  }
  return results;
}

Claims Subject::claims_from(const Answer& answer, const Query& query) const {
  const auto witness = [&] { return Witness{{.mode = Mode::pullback, .wrt = wrt, .queries = {query}}}; };
  if (answer.failure) fail_call(*function, *answer.failure, witness());
  Claims claims;
  for (int place = 0; place < places(); ++place) {
    const Gradient& gradient = answer.gradients[place];
    const Shape& shape = input(place).shape();
    if (gradient && gradient.shape != shape) {
      const std::string& name = names[wrt[place]];
      Witness shown = witness();
      shown.shape = {place, shape};
      fail_call(*function,
                {.kind = Failure::Kind::wrong_shape,
                 .message = fmt::format("the gradient has shape {}, but {} has shape {}", gradient.shape,
                                        name, shape),
                 .input = name,
                 .shape = gradient.shape},
                std::move(shown));
    }
    claims.emplace_back(gradient, shape);
  }
  return claims;
}

std::vector<Claims> Subject::claims_from(const std::vector<Answer>& answers, const Request& request) const {
  std::vector<Claims> results;
  results.reserve(answers.size());
  for (const Answer& answer : answers)
    results.push_back(claims_from(answer, request.queries[results.size()]));
  return results;
}

Request Subject::pullback_for(const Tensors& weights) const {
  Request request{.mode = Mode::pullback, .wrt = wrt, .wants_outputs = false};
  for (const Tensor& flat : weights) request.queries.push_back({{}, split(flat)});
  return request;
}

std::vector<Claims> Subject::gradients(const Tensors& weights) const {
  const Request request = pullback_for(weights);
  return claims_from(function->run(request), request);
}

Later<std::vector<Claims>> Subject::start_gradients(const Tensors& weights) const {
  Request request = pullback_for(weights);
  Later<Replies> later = function->start(plan_of(request));
  return [this, request = std::move(request), later = std::move(later)] {
    return claims_from(later()[0], request);
  };
}

std::pair<std::vector<Claims>, Tensor> Subject::gradients_and_outputs(const Tensors& weights) const {
  Request request = pullback_for(weights);
  request.wants_outputs = true;
  const std::vector<Answer> answers = function->run(request);
  return {claims_from(answers, request),
          answers[0].outputs.empty() ? forward({Point()})[0] : flatten_outputs(answers[0].outputs)};
}

std::vector<Claims> Subject::gradients_near(std::vector<Point> points, const Tensor& weights) const {
  Request request{.mode = Mode::pullback, .wrt = wrt, .wants_outputs = false};
  const Tensors dys = split(weights);
  for (Point& point : points) request.queries.push_back({std::move(point), dys});
  std::vector<Claims> results;
  for (const Answer& answer : function->run(request)) {
    try {
      results.push_back(claims_from(answer, request.queries[results.size()]));
    } catch (const CallFailed&) {
      results.emplace_back();
    }
  }
  return results;
}

}  // namespace gradcheck
