#include "checkers/values/oracle/oracle.h"

#include "checkers/case/generator.h"
#include "checkers/function/on_target.h"
#include "checkers/targets/builtin.h"
#include "checkers/values/oracle/identity_target.h"
#include "checkers/values/oracle/named_case.h"

namespace gradcheck {

std::unique_ptr<Oracle> Oracle::named(Session& session, const Case& checked, const CheckOptions& options,
                                      const std::string& key, const std::string& name) {
  NamedCase found = find_named_case(checked, session.info(), key, name);
  std::unique_ptr<Oracle> oracle(
      new Oracle(session, std::move(found.called), Kin::named, fmt::format("the {} {}", key, name)));
  oracle->name = name;
  oracle->dtypes_.push_back(DType::float32);  // Code with float32 constants need not run in float64.
  if (found.home == NamedCase::Home::catalogue) oracle->run_on(std::make_unique<BuiltinTarget>(), options);
  if (found.home == NamedCase::Home::identity) {
    const Tensors outputs = session.run(checked, {.queries = {Query()}})[0].outputs;
    oracle->run_on(std::make_unique<IdentityTarget>(oracle->called_, outputs, key), options);
  }
  return oracle;
}

std::unique_ptr<Oracle> Oracle::from_catalogue(Session& session, const Case& checked,
                                               const CheckOptions& options) {
  std::unique_ptr<Oracle> oracle(new Oracle(session, checked, Kin::catalogue, "the float64 reference"));
  oracle->run_on(std::make_unique<BuiltinTarget>(), options);
  oracle->arithmetic_ = DType::float64;
  return oracle;
}

std::unique_ptr<Oracle> Oracle::own(Session& session, const Case& checked, DType dtype, bool widens) {
  std::unique_ptr<Oracle> oracle(
      new Oracle(session, checked, Kin::own, fmt::format("the same target in {}", name_of(dtype))));
  oracle->dtypes_ = {dtype};
  for (std::size_t i = 0; widens && i < checked.inputs.size(); ++i)
    oracle->called_.narrow_dtypes.push_back(checked.inputs[i].dtype());
  return oracle;
}

void Oracle::run_on(std::unique_ptr<Target> target, const CheckOptions& options) {
  own_target_ = std::move(target);
  own_session_.emplace(*own_target_, options);
}

Subject Oracle::load_in(DType dtype, const Subject& tested) {
  wide_ = called_;
  convert_floats(*wide_, dtype);
  std::optional<std::string> refusal = own_target_ ? std::nullopt : adapt_to_target(*wide_, session_.info());
  if (!refusal && kin == Kin::own && wide_->precision() != dtype) refusal = "the target has no such dtype";
  if (!refusal) refusal = home().load(*wide_).unsupported;
  if (refusal) throw CallFailed{{Failure::Kind::unsupported, *refusal}, {}};
  Subject exact = tested.twin(home(), *wide_);
  if (exact.precision() <= DType::float32) return exact;
  throw CallFailed{
      {Failure::Kind::unsupported,
       fmt::format("it gives {} results, and must compute in a wider dtype", name_of(exact.precision()))},
      {}};
}

const Subject& Oracle::twin_of(const Subject& tested) {
  if (twin_ && twinned_ != tested.function) twin_ = tested.twin(home(), *wide_);
  std::optional<CallFailed> first_failure;
  for (std::size_t k = 0; !twin_; ++k) {
    try {
      twin_ = load_in(dtypes_[k], tested);
    } catch (const CallFailed& mishap) {
      if (!first_failure) first_failure = mishap;
      if (k + 1 == dtypes_.size()) throw CallFailed(*first_failure);
    }
  }
  twinned_ = tested.function;
  twin_->wrt = tested.wrt;
  return *twin_;
}

std::optional<Subject> Oracle::guided_twin_of(const Subject& tested) {
  if (called_.narrow_dtypes.empty()) return std::nullopt;
  return called_with(twin_of(tested), [](Request& request) { request.takes_narrow_sides = true; });
}

std::optional<Subject> Oracle::plain_twin_of(const Subject& tested) {
  Case adapted = called_;
  if (kin != Kin::named || own_target_ || tested.precision() == DType::float64 ||
      adapt_to_target(adapted, session_.info()))
    return std::nullopt;
  return tested.twin(session_, called_);
}

DType Oracle::arithmetic() {
  if (!arithmetic_) arithmetic_ = inner_precision(*twin_, 0);
  return *arithmetic_;
}

DType Oracle::narrowest_in_op() {
  if (called_.narrow_dtypes.empty()) return DType::float64;
  if (!narrowest)
    narrowest = session_.run(*wide_, {.queries = {Query()}, .inspects = true})[0].narrowest_dtype;
  return *narrowest;
}

}  // namespace gradcheck
