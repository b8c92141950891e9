#include "ops/kernels/linalg.h"

#include <cctype>
#include <map>

#include "ops/families/families.h"

namespace gradcheck {
namespace {

OpDeclaration matmul_op() {
  return {.declaration = "matmul(a, b; transpose_a=false, transpose_b=false)",
          .meaning = "The matrix product, for rank 2 or more. Batch axes broadcast.",
          .run = [](const Call& c) -> Tensors {
            const Tensor& a = c.input("a", 2);
            const Tensor& b = c.input("b", 2);
            const Shape batch =
                broadcast_shapes(a.shape().before(a.rank() - 2), b.shape().before(b.rank() - 2));
            const auto batched = [&](const Tensor& x) {
              return broadcast_to(x, batch + x.shape().from(x.rank() - 2));
            };
            return {matmul(batched(a), batched(b), c.flag("transpose_a"), c.flag("transpose_b"))};
          },
          .generate =
              [](Sketch& s) {
                const Index m = s.size();
                const Index k = s.size();
                const Index n = s.size();
                const Shape batch = s.shape(0, 2);
                const Shape a = s.flag("transpose_a") ? Shape{k, m} : Shape{m, k};
                const Shape b = s.flag("transpose_b") ? Shape{n, k} : Shape{k, n};
                s.input("a", s.broadcastable(batch) + a);
                s.input("b", s.broadcastable(batch) + b);
              },
          .validates_on_zeros = true};
}

struct Equation {
  explicit Equation(std::string text) {
    std::erase(text, ' ');
    const std::size_t arrow = text.find("->");
    require(arrow != std::string::npos, "the equation '{}' needs an explicit output after ->", text);
    output = text.substr(arrow + 2);
    const std::size_t comma = text.find(',');
    operands.push_back(text.substr(0, std::min(comma, arrow)));
    if (comma < arrow) operands.push_back(text.substr(comma + 1, arrow - comma - 1));
    const std::string labels = operands.front() + operands.back();
    for (const char label : labels + output) {
      require(std::isalpha(static_cast<unsigned char>(label)) != 0,
              "the equation '{}' may hold only letters, for one or two operands", text);
    }
    for (const char label : output) {
      require(labels.find(label) != std::string::npos && std::ranges::count(output, label) == 1,
              "the output label '{}' is repeated, or in no operand", label);
    }
  }

  std::vector<std::string> operands;
  std::string output;
};

using LabelSizes = std::map<char, Index>;

Shape shape_of(const std::string& labels, const LabelSizes& sizes) {
  Shape shape;
  for (const char label : labels) shape.push_back(sizes.at(label));
  return shape;
}

/// Takes the diagonals of repeated labels, sums over labels that are not wanted, and orders the rest.
Tensor rearrange(const Tensor& x, const std::string& labels, const std::string& wanted,
                 const LabelSizes& sizes) {
  if (labels == wanted) return x;
  std::string order;
  for (const char label : labels) {
    if ((order + wanted).find(label) == std::string::npos) order += label;
  }
  order += wanted;
  View view{shape_of(order, sizes)};
  const View dense = View::of(x.shape());
  for (int axis = 0; axis < x.rank(); ++axis) view.strides[order.find(labels[axis])] += dense.strides[axis];
  return sum_to(read_view(x, view), shape_of(wanted, sizes));
}

Tensors einsum(const Call& c) {
  const Equation equation(c.text("equation"));
  const Tensors& x = c.inputs();
  require(equation.operands.size() == x.size(), "the equation has {} operands, but there are {} inputs",
          equation.operands.size(), x.size());
  LabelSizes sizes;
  for (std::size_t k = 0; k < x.size(); ++k) {
    const std::string& labels = equation.operands[k];
    require(std::ssize(labels) == x[k].rank(), "the labels '{}' do not fit shape {}", labels, x[k].shape());
    for (int axis = 0; axis < x[k].rank(); ++axis) {
      const Index size = sizes.emplace(labels[axis], x[k].shape()[axis]).first->second;
      require(size == x[k].shape()[axis], "the label '{}' has sizes {} and {}", labels[axis], size,
              x[k].shape()[axis]);
    }
  }
  if (x.size() == 1) return {rearrange(x[0], equation.operands[0], equation.output, sizes)};

  std::string batch, left, right, inner;
  for (const auto& entry : sizes) {
    const auto in = [&](const std::string& labels) { return labels.find(entry.first) != std::string::npos; };
    if (in(equation.operands[0]) && in(equation.operands[1])) {
      (in(equation.output) ? batch : inner) += entry.first;
    } else if (in(equation.output)) {
      (in(equation.operands[0]) ? left : right) += entry.first;
    }
  }
  const auto matrices = [&](int k, const std::string& rows, const std::string& columns) {
    return reshape(
        rearrange(x[k], equation.operands[k], batch + rows + columns, sizes),
        {shape_of(batch, sizes).size(), shape_of(rows, sizes).size(), shape_of(columns, sizes).size()});
  };
  const std::string labels = batch + left + right;
  const Tensor product = matmul(matrices(0, left, inner), matrices(1, inner, right));
  return {rearrange(reshape(product, shape_of(labels, sizes)), labels, equation.output, sizes)};
}

void sketch_einsum(Sketch& s) {
  LabelSizes sizes;
  std::string equation;
  const int operands = s.draw.pick({2, 2, 1});
  const bool diagonals = s.draw.one_in(4);
  for (int k = 0; k < operands; ++k) {
    std::string labels;
    for (int left = s.draw.pick({2, 1, 3, 2, 3, 0}); left > 0; --left) {
      const char label = s.draw.pick({'i', 'j', 'k', 'l'});
      if (diagonals || labels.find(label) == std::string::npos) labels += label;
    }
    for (const char label : labels) {
      if (!sizes.contains(label)) sizes[label] = diagonals ? s.small_size() : s.size();
    }
    s.input(k == 0 ? "x0" : "x1", shape_of(labels, sizes));
    equation += (k > 0 ? "," : "") + labels;
  }
  std::string output;
  for (const auto& entry : sizes) {
    if (!s.draw.one_in(3)) output.insert(s.draw.below(std::ssize(output) + 1), 1, entry.first);
  }
  s.set("equation", equation + "->" + output);
}

const Tensor& square_matrices(const Call& c, std::string_view name) {
  const Tensor& x = c.input(name, 2);
  require(x.shape().last() == x.shape()[x.rank() - 2], "{} must hold square matrices, but has shape {}", name,
          x.shape());
  return x;
}

Shape sketch_square(Sketch& s) {
  const Index side = std::min<Index>(s.size(), 17);
  Shape batch;
  for (int left = s.draw.small(0, 2); left > 0; --left) batch.push_back(std::min<Index>(s.small_size(), 3));
  return batch + Shape{side, side};
}

}  // namespace

Family linalg_ops() {
  return {
      matmul_op(),
      {"einsum(x0, x1?; equation)",
       "One or two operands and an explicit output. Labels may repeat; there is no ellipsis.", einsum,
       sketch_einsum},
      {"solve(a, b)", "The matrix `x` with `a x = b`, for equal batch axes. A singular `a` is refused.",
       [](const Call& c) -> Tensors {
         const Tensor& a = square_matrices(c, "a");
         const Tensor& b = c.input("b", a.rank(), a.rank());
         require(a.shape().before(a.rank() - 1) == b.shape().before(b.rank() - 1), "a {} and b {} do not fit",
                 a.shape(), b.shape());
         return {solve(a, b)};
       },
       [](Sketch& s) {
         const Shape shape = sketch_square(s);
         s.input("a", shape);
         s.input("b", shape.with(shape.rank() - 1, s.size()));
       },
       [](const Call&) -> ValueRules { return {floats_in("a", {.invertible = true})}; }},
      {"inv(x)", "The inverse of each matrix. A singular one is refused.",
       [](const Call& c) -> Tensors {
         const Tensor& x = square_matrices(c, "x");
         const Index side = x.shape().last();
         Tensor identity = Tensor::zeros({side, side});
         for (Index i = 0; i < side; ++i) identity.writable_floats()[i * side + i] = 1;
         return {solve(x, broadcast_to(identity, x.shape()))};
       },
       [](Sketch& s) { s.input("x", sketch_square(s)); },
       [](const Call&) -> ValueRules { return {floats_in("x", {.invertible = true})}; }},
      {"det(x)", "The determinant of each matrix. Its gradient is exact at singular ones.",
       [](const Call& c) -> Tensors { return {determinant(square_matrices(c, "x"))}; },
       [](Sketch& s) { s.input("x", sketch_square(s)); },
       [](const Call&) -> ValueRules {
         return {floats_in("x", {.invertible = true, .may_be_singular = true})};
       }},
  };
}

}  // namespace gradcheck
