#include "checkers/diagnosis/experiments.h"

#include <cmath>

#include "checkers/case/generator.h"
#include "checkers/diagnosis/place.h"
#include "checkers/io/json_writer.h"

namespace gradcheck {
namespace {

constexpr std::array<std::string_view, 9> suspect_kind_names{"op",  "rule",  "tangent", "hook",  "module",
                                                             "nan", "write", "dy",      "throws"};

std::vector<double> numbers_in(const Json& json, std::string_view key, std::size_t count) {
  std::vector<double> numbers;
  for (const Json& item : json.at(key).array(key)) numbers.push_back(item.number(key));
  if (numbers.size() != count) json.fail(key, "there must be one number for each step");
  return numbers;
}

std::vector<Place> places_in(const Json& json) {
  std::vector<Place> places;
  for (const Json& place : json.at("places").array("places")) places.push_back(read_place(place));
  return places;
}

double root_mean_square(const Tensor& tensor) {
  double squares = 0;
  for (const double value : tensor.floats())
    squares += std::abs(value) < 1e4 ? value * value : 0;  // No masks.
  return squares > 0 ? std::sqrt(squares / static_cast<double>(tensor.size())) : 1;
}

/// The part of `direction` that stays in the input's domain.
Tensor along_domain(const InputTraits& traits, const Tensor& x, Tensor direction) {
  if (!traits.domain) return direction;
  constexpr double step = 0x1p-18;
  Tensors ends{x.converted_to(DType::float64).copy(), x.converted_to(DType::float64).copy()};
  for (Index i = 0; i < x.size(); ++i) {
    ends[0].writable_floats()[i] += step * direction.at(i);
    ends[1].writable_floats()[i] -= step * direction.at(i);
  }
  for (Tensor& end : ends) end = traits.retracted(end);
  for (Index i = 0; i < x.size(); ++i)
    direction.writable_floats()[i] = (ends[0].at(i) - ends[1].at(i)) / (2 * step);
  return direction;
}

}  // namespace

Experiments::Experiments(Target& target, const CheckOptions& options, Case failed, Request failed_call)
    : target_(target),
      session_(target, options),
      deadline_(std::min(options.deadline, from_now(options.timeout))),
      own_(std::move(failed)),
      call_(std::move(failed_call)) {
  own_.inputs = edited(own_.inputs, call_.queries[0].point);
  own_.wrt = call_.wrt;
  own_.is_wrt_given = true;
  own_.overwrites.insert(own_.input_names.begin(), own_.input_names.end());
  use_own_dtypes();
}

bool Experiments::load(const Case& chosen) {
  if (loaded_ == &chosen) return true;
  loaded_ = nullptr;
  if (session_.load(chosen).unsupported) return false;
  Answer answer = std::move(session_.run(chosen, {.queries = {Query()}})[0]);
  if (answer.failure) return false;
  outputs_ = std::move(answer.outputs);
  loaded_ = &chosen;
  return true;
}

void Experiments::use_own_dtypes() {
  if (!load(own_)) throw ExperimentFailed{"the forward pass did not run again"};
}

void Experiments::widen() {
  if (!wide_) {
    wide_ = own_;
    for (std::size_t i = 0; session_.info().widens && i < own_.inputs.size(); ++i)
      wide_->narrow_dtypes.push_back(own_.inputs[i].dtype());
    convert_floats(*wide_, DType::float64);
  }
  if (!load(*wide_)) use_own_dtypes();
}

void Experiments::call_at_random(std::uint64_t seed) {
  Random random(seed);
  Tensors dys;
  for (const Tensor& y : outputs_) {
    Tensor& dy = dys.emplace_back(y.is_float() ? Tensor::zeros(y.shape()) : Tensor());
    for (Index i = 0; dy && i < y.size(); ++i)
      dy.writable_floats()[i] = std::isfinite(y.at(i)) ? signed_unit(random.bits(), 7) : 0;
  }
  call_ = {.mode = Mode::pullback, .wrt = own_.wrt, .queries = {{.dys = std::move(dys)}}};
}

void Experiments::call_as(const Request& failed_call) {
  if (failed_call.queries[0].dys.size() != outputs_.size()) return call_at_random(0);
  call_ = {.mode = Mode::pullback, .wrt = own_.wrt, .queries = {{.dys = failed_call.queries[0].dys}}};
  call_.manner.unused = failed_call.manner.unused;
  if (loaded_ != &own_ || failed_call.manner.transform) return;
  call_.layouts = failed_call.layouts;
  call_.manner = failed_call.manner;
}

void Experiments::aim_at_random(const std::vector<int>& inputs, std::uint64_t seed) {
  direction_.clear();
  for (const int input : inputs) {
    const Tensor& x = own_.inputs[input];
    Random random(stable_hash(own_.input_names[input], seed));
    Tensor direction = Tensor::uninitialised(x.shape());
    const double size = root_mean_square(x);
    for (double& entry : direction.writable_floats()) entry = size * signed_unit(random.bits(), 20) / 2;
    direction_.push_back({input, {}, along_domain(own_.traits_of(input), x, direction)});
  }
}

void Experiments::aim_along(const std::vector<Term>& entries, const std::vector<int>& wrt) {
  std::map<int, Tensor> directions;
  for (const Term& entry : entries) {
    if (entry.tensor >= std::ssize(wrt)) continue;
    const Tensor& x = own_.inputs[wrt[entry.tensor]];
    Tensor& direction = directions[wrt[entry.tensor]];
    if (!direction) direction = Tensor::zeros(x.shape());
    direction.writable_floats()[entry.index] += entry.sign;
  }
  direction_.clear();
  for (auto& [input, direction] : directions) {
    const double size = root_mean_square(own_.inputs[input]);
    for (double& entry : direction.writable_floats()) entry *= size;
    direction_.push_back({input, {}, direction});
  }
}

Json Experiments::ask(const JsonOut& question) {
  throw_if_interrupted();
  if (Clock::now() > deadline_) throw ExperimentFailed{"the time ran out"};
  Request request = call_;
  request.complex_outputs = session_.complex_outputs;
  Tensors& dys = request.queries[0].dys;
  for (std::size_t k = 0; k < dys.size(); ++k) {
    if (dys[k] && outputs_[k].is_float()) dys[k] = dys[k].converted_to(outputs_[k].dtype());
  }
  request.queries.push_back({.point = direction_});
  Json reply = parse_json(target_.experiment(request, dump_compact(question)));
  if (const Json* error = reply.given("error")) throw ExperimentFailed{error->text("error")};
  return reply;
}

BackwardPass Experiments::differentiate(bool by_module) {
  const Json reply = ask({{"ask", "suspects"}, {"by_module", by_module}});
  BackwardPass pass{{}, reply.at("claim").number("claim")};
  for (const Json& json : reply.at("suspects").array("suspects")) {
    const auto* const kind = std::ranges::find(suspect_kind_names, json.at("kind").text("kind"));
    if (kind == suspect_kind_names.end()) json.fail("kind", "no such kind of suspect");
    pass.suspects.push_back({static_cast<Suspect::Kind>(kind - suspect_kind_names.begin()),
                             static_cast<int>(pass.suspects.size()), places_in(json),
                             json.at("name").text("name"), json.at("extent").integer("extent")});
  }
  if (const Json* alone = reply.given("alone")) pass.alone = static_cast<int>(alone->integer("alone"));
  return pass;
}

double Experiments::claim(std::optional<int> faulty) {
  return ask({{"ask", "claim"}, {"faulty", faulty ? JsonOut(*faulty) : JsonOut()}})
      .at("claim")
      .number("claim");
}

std::vector<Suspect> Experiments::cuts() {
  const Json reply = ask({{"ask", "cuts"}});
  std::vector<Suspect> found;
  for (const Json& json : reply.at("cuts").array("cuts"))
    found.push_back({Suspect::Kind::cut, static_cast<int>(found.size()), places_in(json)});
  return found;
}

Values Experiments::values(std::size_t count, const std::vector<int>& held, bool with_flows) {
  std::vector<double> steps = balance_steps(arithmetic());
  steps.resize(std::min(count, steps.size()));
  const Json reply = ask({{"ask", "values"}, {"steps", steps}, {"held", held}, {"flows", with_flows}});
  Values found{
      {numbers_in(reply, "values", steps.size()), {}, reply.at("size").number("size"), arithmetic()}};
  for (const Json& flow : with_flows ? reply.at("flows").array("flows") : Json::Array()) {
    found.flows[static_cast<int>(flow.at("suspect").integer("suspect"))] = {
        numbers_in(flow, "outputs", steps.size()), numbers_in(flow, "inputs", steps.size()),
        flow.at("size").number("size"), arithmetic()};
  }
  if (const Json* returns = reply.given("returns")) found.returns = returns->text("returns");
  return found;
}

}  // namespace gradcheck
