#include "checkers/targets/process/stacked_queries.h"

#include <cstring>

namespace gradcheck {
namespace {

std::optional<Query> stacked_edits(const Case& loaded, std::span<const Query> queries) {
  const Point& first = queries[0].point;
  Index total = 0;
  for (const Query& query : queries) {
    if (query.point.size() != 1 || !query.point[0].indices || query.point[0].input != first[0].input)
      return std::nullopt;
    total += query.point[0].indices.size();
  }
  Edit all{first[0].input, Tensor::uninitialised({total}, DType::int64),
           Tensor::uninitialised({total}, first[0].values.dtype())};
  Index* index = all.indices.writable_integers().data();
  double* value = all.values.writable_floats().data();
  Index start = 0;
  for (const Query& query : queries) {
    for (const Index i : query.point[0].indices.integers()) *index++ = start + i;
    value = std::ranges::copy(query.point[0].values.floats(), value).out;
    start += loaded.inputs[all.input].size();
  }
  return Query{{std::move(all)}};
}

Query stacked_dys(std::span<const Query> queries) {
  Query all;
  for (const Tensor& first : queries[0].dys) {
    const std::size_t output = all.dys.size();
    Tensor& stack = all.dys.emplace_back();
    if (!first) continue;
    stack = Tensor::uninitialised(Shape{std::ssize(queries)} + first.shape(), first.dtype());
    double* end = stack.writable_floats().data();
    for (const Query& query : queries) end = std::ranges::copy(query.dys[output].floats(), end).out;
  }
  return all;
}

Tensor member_of(const Tensor& stack, Index k) {
  Tensor member = Tensor::uninitialised(stack.shape().between(1, stack.rank()), stack.dtype());
  if (member.size() > 0)
    std::memcpy(member.writable_floats().data(), &stack.floats()[k * member.size()],
                member.floats().size_bytes());
  return member;
}

}  // namespace

std::optional<Request> stacked(const Case& loaded, const Request& request, std::span<const Query> queries) {
  constexpr std::size_t fewest = 4;
  const auto has_room = [](const Tensor& tensor) { return tensor.rank() < max_rank; };
  if (!request.may_batch || queries.size() < fewest || !std::ranges::all_of(queries[0].dys, has_room))
    return std::nullopt;
  std::optional<Query> query;
  if (request.mode == Mode::values) query = stacked_edits(loaded, queries);
  if (request.mode == Mode::pullback && request.manner.shares_graph) query = stacked_dys(queries);
  if (!query) return std::nullopt;
  Request one{request.mode, request.wrt,         request.layouts, request.wants_outputs,
              false,        {std::move(*query)}, request.manner};
  one.complex_outputs = request.complex_outputs;
  one.manner.stacked = std::ssize(queries);
  return one;
}

std::vector<Answer> unstacked(const Answer& answer, Index count) {
  const auto fits = [&](const Tensor& stack) {
    return stack && stack.rank() > 0 && stack.shape()[0] == count;
  };
  const auto is_dense = [&](const Gradient& stack) { return !stack.is_sparse() && fits(stack.values); };
  if (answer.failure || !answer.mutated.empty() || !std::ranges::all_of(answer.outputs, fits) ||
      !std::ranges::all_of(answer.gradients, is_dense))
    return {};
  std::vector<Answer> answers(count);
  for (Index k = 0; k < count; ++k) {
    for (const Tensor& stack : answer.outputs) answers[k].outputs.push_back(member_of(stack, k));
    for (const Gradient& stack : answer.gradients)
      answers[k].gradients.emplace_back(member_of(stack.values, k));
  }
  return answers;
}

}  // namespace gradcheck
