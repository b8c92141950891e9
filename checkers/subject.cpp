#include "checkers/subject.h"

#include <cmath>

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

/// Relabels values that the dtype already holds, rounding only if it is narrower than float64.
Tensor as_dtype(const Tensor& values, const Shape& shape, DType dtype) {
  return values.viewed_as(shape).converted_to(dtype);
}

}  // namespace

Subject::Subject(Session& session, const Case& checked, DType accuracy)
    : x(checked.inputs),
      names(checked.input_names),
      wrt(checked.wrt),
      layouts(checked.layouts),
      declared_accuracy(accuracy),
      session_(&session),
      case_(&checked) {
  const Request request{.layouts = layouts, .queries = {Query()}};
  Answer answer = std::move(session.run(checked, request)[0]);
  if (answer.failure) halt_for(*answer.failure, request);
  if (info().is_reference) {
    for (Tensor& input : x) input = input.is_float() ? input.converted_to(DType::float64) : input;
    for (Tensor& output : answer.outputs)
      output = output.is_float() ? output.converted_to(DType::float64) : output;
  } else {
    precision = less_precise(checked.precision(), accuracy);
  }
  set_outputs(std::move(answer.outputs));
}

void Subject::set_outputs(Tensors tensors) {
  outputs = std::move(tensors);
  DType narrowest = DType::float64;
  for (const Tensor& output : outputs) {
    if (output.is_float()) narrowest = less_precise(narrowest, output.dtype());
  }
  precision = less_precise(precision, narrowest);
  largest_output_ = largest_finite(narrowest);  // Some frameworks write this in place of infinity.
  y = flatten_outputs(outputs);
  y_sizes = magnitudes_of(y.floats());
  if (y_sizes.largest >= largest_output_) {
    std::vector<double> usable;
    std::ranges::copy_if(y.floats(), std::back_inserter(usable), [&](double v) { return is_usable(v); });
    y_sizes = magnitudes_of(usable);
    y_sizes.all_finite = false;
  }
  // A gradient that vanishes by saturation is still rounded on the scale of the function's outputs.
  const double inherited = order() == 2 ? natural_scale : 0;
  natural_scale = y_sizes.largest > 0 ? std::clamp(y_sizes.largest, inherited, 1.0) : 1;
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

Subject Subject::lifted(const Tensor& weights) const {
  Subject second = *this;
  second.first_order_wrt_ = wrt;
  const Tensors dys = split(weights);
  for (std::size_t k = 0; k < dys.size(); ++k) {
    if (dys[k]) second.wrt.push_back(static_cast<int>(second.x.size()));
    second.x.push_back(dys[k]);
    second.names.push_back(dys.size() == 1 ? "dy" : fmt::format("dys[{}]", k));
  }
  Tensors first;
  const Claims claims = gradient(weights);
  for (int place = 0; place < places(); ++place)
    first.push_back(as_dtype(claims[place].dense(), input(place).shape(), input(place).dtype()));
  second.set_outputs(std::move(first));
  return second;
}

Subject Subject::twin(Session& session, const Case& other) const {
  Subject same(session, other, DType::float64);
  same.layouts = {};
  same.wrt = order() == 1 ? wrt : first_order_wrt_;
  if (order() == 1) return same;
  Subject second = same.lifted(same.flatten_weights({x.begin() + std::ssize(case_->inputs), x.end()}));
  second.wrt = wrt;
  return second;
}

Index Subject::size() const {
  Index total = y.size();
  for (const Tensor& tensor : x) total += tensor.size();
  return std::max<Index>(total, 1);
}

Tensor Subject::random_weights(std::uint64_t seed) const {
  Tensor weights = Tensor::uninitialised(y.shape());
  const int bits = precision <= DType::float32 ? 12 : 7;
  parallel_chunks(y.size(), chunk_elements, [&](Index first, Index last) {
    fill_weights(weights.writable_floats().data(), y.floats().data(), first, last, seed, bits,
                 largest_output_);
  });
  return weights;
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
    dys.push_back(
        as_dtype(output.size() == weights.size() ? weights : narrow(weights, 0, start, output.size()),
                 output.shape(), output.dtype()));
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

Query Subject::query_at(Point point, const Tensor& weights) const {
  if (order() == 1) return {std::move(point), weights ? split(weights) : Tensors()};
  const auto first_dy = static_cast<int>(case_->inputs.size());
  Point dy_edits;
  std::ranges::copy_if(point, std::back_inserter(dy_edits),
                       [&](const Edit& edit) { return edit.input >= first_dy; });
  std::erase_if(point, [&](const Edit& edit) { return edit.input >= first_dy; });
  const Tensors all = edited(x, dy_edits);
  return {std::move(point), {all.begin() + first_dy, all.end()}, weights ? split(weights) : Tensors()};
}

Tensors Subject::forward(std::vector<Point> points) const {
  Request request{order() - 1, first_order_wrt_, layouts, order() == 1};
  for (Point& point : points) request.queries.push_back(query_at(std::move(point), {}));
  Tensors results;
  for (Answer& answer : session_->run(*case_, request)) {
    for (std::size_t k = 0; k < answer.gradients.size(); ++k) {
      if (k == 0) answer.outputs.clear();
      answer.outputs.push_back(answer.gradients[k] ? answer.gradients[k].dense()
                                                   : Tensor::zeros(outputs[k].shape()));
    }
    results.push_back(answer.failure ? Tensor::filled(y.shape(), std::nan(""))
                                     : flatten_outputs(answer.outputs));
  }
  return results;
}

Request Subject::gradient_request(const Tensors& weights) const {
  Request request{order(), order() == 1 ? wrt : first_order_wrt_, layouts, false};
  for (const Tensor& flat : weights) request.queries.push_back(query_at({}, flat));
  return request;
}

namespace {

/// Where the gradient of an input of the subject stands in an answer to `request`.
int answer_place(int input, const Request& request, int case_inputs) {
  if (input >= case_inputs) return static_cast<int>(request.wrt.size()) + input - case_inputs;
  return static_cast<int>(std::ranges::find(request.wrt, input) - request.wrt.begin());
}

std::string diagnose_shape(const Shape& got, const Shape& wanted) {
  std::vector<Index> sizes = wanted.sizes();
  std::ranges::reverse(sizes);
  if (got == Shape(sizes)) return "the gradient is transposed";
  bool broadcast = got.rank() >= wanted.rank() && got.size() > wanted.size();
  for (int back = 1; broadcast && back <= wanted.rank(); ++back) {
    broadcast = sizes[back - 1] == 1 || sizes[back - 1] == got[got.rank() - back];
  }
  return broadcast ? "the gradient is not summed over a broadcast axis" : "";
}

}  // namespace

Claims Subject::claims_from(const Answer& answer, const Request& request, std::size_t query) const {
  if (answer.failure) halt_for(*answer.failure, request, query);
  Claims claims;
  for (const int i : wrt) {
    const int place = answer_place(i, request, static_cast<int>(case_->inputs.size()));
    const Gradient& gradient = answer.gradients[place];
    if (gradient && gradient.shape != x[i].shape()) {
      Finding finding{.kind = FindingKind::wrong_shape,
                      .message = fmt::format("the gradient has shape {}, but {} has shape {}", gradient.shape,
                                             names[i], x[i].shape()),
                      .input = names[i],
                      .order = order(),
                      .diagnosis = diagnose_shape(gradient.shape, x[i].shape()),
                      .witness = witness_of(request, query)};
      finding.witness->shape = {place, x[i].shape()};
      halt_with(std::move(finding));
    }
    claims.emplace_back(gradient, x[i].shape());
  }
  return claims;
}

std::vector<Claims> Subject::gradients(const Tensors& weights) const {
  const Request request = gradient_request(weights);
  std::vector<Claims> results;
  for (const Answer& answer : session_->run(*case_, request))
    results.push_back(claims_from(answer, request, results.size()));
  return results;
}

std::pair<Claims, Tensor> Subject::gradient_and_outputs(const Tensor& weights) const {
  Request request = gradient_request({weights});
  request.wants_outputs = order() == 1;
  const Answer answer = std::move(session_->run(*case_, request)[0]);
  Claims claims = claims_from(answer, request, 0);
  return {std::move(claims),
          answer.outputs.empty() ? forward({Point()})[0] : flatten_outputs(answer.outputs)};
}

std::vector<Claims> Subject::gradients_near(std::vector<Point> points, const Tensor& weights) const {
  Request request = gradient_request({});
  for (Point& point : points) request.queries.push_back(query_at(std::move(point), weights));
  std::vector<Claims> results;
  for (const Answer& answer : session_->run(*case_, request)) {
    try {
      results.push_back(claims_from(answer, request, results.size()));
    } catch (const Halt&) {
      results.emplace_back();
    }
  }
  return results;
}

Finding Subject::wrong_entry(const std::vector<Term>& terms, const Tensor& weights, double got,
                             double expected, double bound) const {
  const Term& first = terms[0];
  Finding finding{
      .kind = std::isfinite(got) ? FindingKind::wrong_gradient : FindingKind::non_finite_gradient,
      .input = names[wrt[first.tensor]],
      .entry = Mismatch{input(first.tensor).shape().coordinates(first.index), got, expected, bound},
      .order = order(),
      .witness = witness_of(gradient_request({weights}))};
  Witness& witness = *finding.witness;
  for (const Term& term : terms) {
    witness.terms.push_back(
        {answer_place(wrt[term.tensor], witness.request, static_cast<int>(case_->inputs.size())), term.index,
         term.sign});
  }
  witness.low = expected - bound;
  witness.high = expected + bound;
  witness.weights = weights;
  if (terms.size() > 1) {
    finding.message = fmt::format(
        "the gradients of {} tied elements, from this one on, do not add up to the slope of moving them "
        "together",
        terms.size());
    finding.diagnosis =
        "not a valid subgradient: tied elements must share the gradient, not each take it or all lose it";
  }
  return finding;
}

std::string Subject::entry_name(int place, Index index) const {
  const Shape& shape = input(place).shape();
  return names[wrt[place]] + (shape.rank() > 0 ? bracketed(shape.coordinates(index)) : "");
}

}  // namespace gradcheck
