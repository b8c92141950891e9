#include "tool/cpp/view.h"

#include <cmath>

namespace gradcheck::inline cpp::detail {
namespace {

constexpr std::string_view own_op = "function";

/// An element far below its unit is shown as this. The engine would otherwise take steps as short as the
/// element, and read the function's rounding as stairs that are meant.
constexpr double shifted_origin = 1.5;
constexpr double far_below = 0x1p-8;

}  // namespace

View::View(Callee& callee, const Options& options, const Linearisation* known)
    : rows(row_major_order(callee.y_shape, callee.y_is_column_major)),
      callee_(callee),
      options_(options),
      known_(known),
      output_shape_(callee.y_shape),
      units_(callee.columns(), 1),
      row_units_(callee.rows(), 1) {
  for (const Block& block : callee.blocks) {
    if (block.is_wanted)
      inputs.push_back(
          {&block, row_major_order(block.shape, block.is_column_major, block.offset), block.shape});
  }
  info_.name = "C++";
  info_.dtypes = {DType::float64, DType::float32};
  info_.sees_wrt = false;
  for (const std::string_view op : {own_op, std::string_view("reference"), std::string_view("surrogate")})
    info_.ops[std::string(op)].users_own = true;
}

View::View(Callee& callee, const Options& options, const Linearisation* known, const Scales& scales)
    : View(callee, options, known) {
  use_units(scales);
  for (Input& input : inputs) {
    if (input.block->domain) continue;
    std::erase_if(input.columns, [&](Index column) { return scales.columns_apart.contains(column); });
    input.shape = {std::ssize(input.columns)};
  }
  std::erase_if(inputs, [](const Input& input) { return input.columns.empty(); });
}

View::View(Callee& callee, const Options& options, const Linearisation* known, const Scales& scales,
           const Scales::Look& look)
    : View(callee, options, known) {
  use_units(scales);
  std::erase_if(inputs, [&](const Input& input) {
    return look.column < input.block->offset || look.column >= input.block->end();
  });
  inputs[0] = {inputs[0].block, {look.column}, {1}};
  units_[look.column] = look.unit;
  rows = look.rows;
  for (std::size_t k = 0; k < rows.size(); ++k) row_units_[rows[k]] = look.row_units[k];
  output_shape_ = {std::ssize(rows)};
}

void View::use_units(const Scales& scales) {
  is_scaled_ = true;
  row_units_ = scales.of_rows;
  for (const Input& input : inputs) {
    for (const Index column : input.columns)
      units_[column] = input.block->domain ? 1 : scales.of_columns[column];
  }
}

bool View::is_shifted(const Block& block, Index column) const {
  return is_scaled_ && !block.domain && std::abs(callee_.x[column]) < far_below * units_[column];
}

Case View::make_case() const {
  Case made;
  made.name = own_op;
  made.nodes.emplace_back().op = own_op;
  for (const Input& input : inputs) {
    const Block& block = *input.block;
    std::vector<double> values;
    values.reserve(input.columns.size());
    for (const Index column : input.columns)
      values.push_back(is_shifted(block, column) ? shifted_origin : callee_.x[column] / units_[column]);
    made.add_parameter(block.name, Tensor::of(input.shape, values).converted_to(block.dtype));
    if (block.domain) made.traits[block.name].domain = block.domain;
  }
  made.is_wrt_given = true;
  made.accuracy = options_.accuracy;
  if (options_.reference) made.reference_op = "reference";
  if (options_.surrogate) made.surrogate_op = "surrogate";
  made.skipped = {Way::unused, Way::twice, Way::interleaved, Way::alias, Way::layout};
  // The product of a Jacobian with dy is this library's own, and needs no special values.
  if (callee_.kind != Derivative::vjp || std::ranges::count(options_.skip, "ones") > 0)
    made.skipped.insert(Way::ones);
  if (!options_.dy.empty() && !is_scaled_) {
    std::vector<double> dy;
    dy.reserve(rows.size());
    for (const Index row : rows) dy.push_back(options_.dy[row]);
    made.dys = Tensors{Tensor::of(output_shape_, dy)};
  }
  return made;
}

std::string View::with_callees_indices(std::string text) const {
  for (const Input& input : inputs) {
    for (std::size_t k = 0; k < input.columns.size() && !text.empty(); ++k) {
      const std::string shown = fmt::format("{}[{}]", input.block->name, k);
      if (const std::size_t at = text.find(shown); at != std::string::npos)
        return text.replace(at, shown.size(),
                            fmt::format("{}[{}]", input.block->name, input.columns[k] - input.block->offset));
    }
  }
  return text;
}

Loaded View::load(const Case& loaded) {
  Loaded result;
  loaded_ = &loaded;
  const std::string& op = loaded.nodes[0].op;
  counterpart_ = op == own_op ? nullptr : &(op == "reference" ? options_.reference : options_.surrogate);
  for (std::size_t k = 0; k < inputs.size() && counterpart_ == nullptr; ++k) {
    if (loaded.inputs[k].dtype() != inputs[k].block->dtype)
      result.unsupported = "the function has only its own types";
  }
  return result;
}

std::vector<double> View::callee_point(const Point& point) const {
  std::vector<double> at = callee_.x;
  const Tensors tensors = edited(loaded_->inputs, point);
  for (std::size_t k = 0; k < inputs.size(); ++k) {
    const Block& block = *inputs[k].block;
    const std::span<const double> shown = tensors[k].floats();
    for (std::size_t i = 0; i < shown.size(); ++i) {
      const Index column = inputs[k].columns[i];
      at[column] = is_shifted(block, column) ? at[column] + (shown[i] - shifted_origin) * units_[column]
                                             : shown[i] * units_[column];
    }
  }
  return at;
}

std::optional<std::vector<double>> View::outputs_at(const std::vector<double>& at) {
  if (counterpart_ == nullptr) return callee_.values_near(at);
  if (!callee_.is_in_range(at)) return std::nullopt;
  std::vector<double> values;
  const std::string& op = loaded_->nodes[0].op;
  call_or_refuse(FindingKind::forward_throws, "the " + op, [&] {
    values = (*counterpart_)(at);
    return true;
  });
  if (std::ssize(values) != callee_.rows())
    throw Misuse(fmt::format("Options::{} gives {} outputs, but the function gives {}", op, values.size(),
                             callee_.rows()));
  return values;
}

std::vector<double> View::pull_back(const std::vector<double>& at, const std::vector<double>& dy) {
  if (callee_.kind == Derivative::vjp) return callee_.pullback(at, dy);
  std::vector<double> gradient(callee_.columns());
  const auto add = [&](const std::vector<Partial>& partials) {
    for (const Partial& partial : partials) {
      if (dy[partial.row] != 0) gradient[partial.column] += dy[partial.row] * partial.value;
    }
  };
  if (known_ != nullptr && at == callee_.x) {
    add(known_->partials);
  } else {
    add(callee_.linearise(at).partials);
  }
  return gradient;
}

void View::answer(const Request& request, const Query& query, Answer& answer) {
  const std::vector<double> at = callee_point(query.point);
  if (request.mode == Mode::values || request.wants_outputs || !callee_.is_in_range(at)) {
    const std::optional<std::vector<double>> values = outputs_at(at);
    if (!values) throw Refusal{{.kind = FindingKind::forward_throws, .message = callee_.refusal_nearby}};
    Tensor outputs = Tensor::uninitialised(output_shape_);
    for (std::size_t i = 0; i < rows.size(); ++i)
      outputs.writable_floats()[i] = (*values)[rows[i]] / row_units_[rows[i]];
    answer.outputs = {counterpart_ != nullptr ? outputs : outputs.converted_to(callee_.result_dtype)};
  }
  if (request.mode == Mode::values) return;
  if (counterpart_ != nullptr) {
    answer.failure = {Failure::Kind::no_gradient, "it is a plain function"};
    return;
  }
  std::vector<double> dy(callee_.rows());
  for (std::size_t i = 0; i < rows.size(); ++i) dy[rows[i]] = query.dys[0].floats()[i] / row_units_[rows[i]];
  const std::vector<double> gradient = pull_back(at, dy);
  for (const int wanted : request.wrt) {
    const Input& input = inputs[wanted];
    Tensor part = Tensor::uninitialised(input.shape);
    for (std::size_t i = 0; i < input.columns.size(); ++i)
      part.writable_floats()[i] = gradient[input.columns[i]] * units_[input.columns[i]];
    answer.gradients.emplace_back(part.converted_to(input.block->dtype));
  }
}

std::vector<Answer> View::run(const Request& request) {
  std::vector<Answer> answers(request.queries.size());
  for (std::size_t k = 0; k < answers.size(); ++k) {
    try {
      answer(request, request.queries[k], answers[k]);
    } catch (const Refusal& refusal) {
      const bool is_forward = refusal.finding.kind == FindingKind::forward_throws;
      answers[k].failure = {is_forward ? Failure::Kind::forward_threw : Failure::Kind::gradient_threw,
                            refusal.finding.message};
      if (callee_.refusal_nearby.empty() && !request.queries[k].point.empty())
        callee_.refusal_nearby = refusal.finding.message;
    }
  }
  return answers;
}

}  // namespace gradcheck::inline cpp::detail
