#include "checkers/targets/plugin/kernel_script.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <bit>
#include <cmath>

#include "checkers/case/reference.h"
#include "checkers/io/json.h"

namespace gradcheck {
namespace {

constexpr std::array<std::string_view, 11> c_types{"double",  "float",   "uint16_t", "uint16_t",
                                                   "int32_t", "int64_t", "uint8_t",  "int8_t",
                                                   "uint8_t", "int16_t", "uint32_t"};

constexpr std::string_view helpers = R"(#include <gradcheck_plugin.h>
#include <math.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

/* A copy on the heap, where the sanitizer guards it. Without data, every element is NaN. */
static void* buffer(const void* data, size_t bytes) {
  void* memory = NULL;
  if (posix_memalign(&memory, ALIGNMENT, bytes ? bytes : 1) != 0) exit(2);
  if (data) return memcpy(memory, data, bytes);
  return memset(memory, 0xff, bytes);
}

static double at(const gradcheck_tensor* t, int64_t i) {
  if (t->dtype == GRADCHECK_FLOAT64) return ((const double*)t->data)[i];
  if (t->dtype == GRADCHECK_FLOAT32) return ((const float*)t->data)[i];
  if (t->dtype == GRADCHECK_INT32) return ((const int32_t*)t->data)[i];
  if (t->dtype == GRADCHECK_INT64) return (double)((const int64_t*)t->data)[i];
  if (t->dtype & (GRADCHECK_BOOL | GRADCHECK_UINT8)) return ((const uint8_t*)t->data)[i];
  if (t->dtype == GRADCHECK_INT8) return ((const int8_t*)t->data)[i];
  if (t->dtype == GRADCHECK_INT16) return ((const int16_t*)t->data)[i];
  if (t->dtype == GRADCHECK_UINT32) return ((const uint32_t*)t->data)[i];
  const int bits = ((const uint16_t*)t->data)[i], width = t->dtype == GRADCHECK_FLOAT16 ? 10 : 7;
  const int exponent = (bits & 0x7fff) >> width, bias = (1 << (14 - width)) - 1;
  if (exponent == 2 * bias + 1) return NAN;
  const double size = ldexp((bits & ((1 << width) - 1)) + (exponent ? 1 << width : 0), (exponent ? exponent : 1) - bias - width);
  return bits & 0x8000 ? -size : size;
}

static int has_nan(const gradcheck_tensor* tensors, int count) {
  for (int k = 0; k < count; ++k) {
    for (int64_t i = 0; tensors[k].data && i < tensors[k].size; ++i) {
      if (isnan(at(&tensors[k], i))) return printf("got NaN in %s[%ld], expected a number\n", tensors[k].name, (long)i);
    }
  }
  return 0;
}
)";

constexpr std::string_view saving_helper = R"(
static inline void* allocate(gradcheck_call_state* state, size_t bytes) {
  (void)state;
  return buffer(NULL, bytes);
}
)";

constexpr std::string_view filling_helper = R"(
static inline void fill(gradcheck_call* call, int byte) {
  for (int k = 0; k < call->input_count; ++k) {
    const gradcheck_tensor* t = &call->grads[k];
    const int width = t->dtype == GRADCHECK_FLOAT64 ? 8 : t->dtype == GRADCHECK_FLOAT32 ? 4 : 2;
    if (t->data) memset(t->data, byte, t->size * width);
  }
}
)";

constexpr std::string_view far_helper = R"(
#include <fcntl.h>
#include <sys/mman.h>

/* Makes the tensor the last rows of a table. The rows before them are address space that must not be touched. */
static inline void extend(gradcheck_tensor* t, int64_t rows, size_t element, const void* data) {
  const size_t row = t->size / t->shape[0] * element, held = t->shape[0] * row, lead = (rows - t->shape[0]) * row;
  const size_t before = ((lead >> 16) + 1 + (1 << 19)) << 16;
  t->size = t->size / t->shape[0] * rows;
  t->shape[0] = rows;
  if (!t->data) return;
  char* memory = mmap(NULL, before + held, PROT_NONE, MAP_PRIVATE, open("/dev/zero", O_RDWR), 0);
  if (memory == MAP_FAILED || mprotect(memory + before, held, PROT_READ | PROT_WRITE) != 0) exit(2);
  if (data) memcpy(memory + before, data, held);
  t->data = memory + before - lead;
}
)";

constexpr std::string_view abort_helper = R"(
/* The kernel declares that this is how it rejects an input. */
static void on_abort(int number) {
  (void)number;
  _exit(0);
}
)";

/// With a dy of zeros, a backward pass that adds leaves its gradients as they were.
constexpr std::string_view accumulation_test = R"(  if (has_nan(grads, call->input_count)) return 1;
  for (int k = 0; k < call->output_count; ++k) {
    const int width = dys[k].dtype == GRADCHECK_FLOAT64 ? 8 : dys[k].dtype == GRADCHECK_FLOAT32 ? 4 : 2;
    if (dys[k].data) memset(dys[k].data, 0, dys[k].size * width);
  }
  fill(call, 0x40);
  if (kernel->forward(call) != GRADCHECK_OK || kernel->backward(call) != GRADCHECK_OK) return 1;
  for (int k = 0; k < call->input_count; ++k) {
    const uint64_t bytes = 0x4040404040404040;
    const gradcheck_tensor start = {"", buffer(&bytes, sizeof bytes), grads[k].dtype, 0, {0}, 1};
    for (int64_t i = 0; grads[k].data && i < grads[k].size; ++i) {
      if (at(&grads[k], i) != at(&start, 0))
        return !!printf("got %g in d%s[%ld] for a dy of zeros, expected the %g that it held\n", at(&grads[k], i), grads[k].name, (long)i, at(&start, 0));
    }
  }
  return 0;
)";

/// Escapes all but plain characters, so that no name can end the string or a comment.
std::string c_string(std::string_view text) {
  std::string literal = "\"";
  for (const char c : text) {
    const bool plain = std::isalnum(static_cast<unsigned char>(c)) != 0 ||
                       std::string_view(" _.,:;[]()=-+").find(c) != std::string_view::npos;
    literal += plain ? std::string(1, c) : fmt::format("\\{:03o}", static_cast<unsigned char>(c));
  }
  return literal + '"';
}

std::string c_number(double value) {
  if (std::isnan(value)) return "NAN";
  if (std::isinf(value)) return value > 0 ? "INFINITY" : "-INFINITY";
  return fmt::format("{}", value);
}

std::string c_integer(Index value) { return value == INT64_MIN ? "INT64_MIN" : std::to_string(value); }

/// With `values` absent, the memory is left unwritten; with `present` false, there is none.
std::string c_tensor(const gradcheck_tensor& like, std::string_view name, const Tensor& values,
                     bool present = true) {
  const auto dtype = static_cast<DType>(std::countr_zero(static_cast<unsigned>(like.dtype)));
  const std::string_view type = c_types[static_cast<std::size_t>(dtype)];
  std::vector<std::string> items;
  for (Index i = 0; values && i < values.size(); ++i) {
    if (!values.is_float()) {
      items.push_back(c_integer(values.integers()[i]));
    } else {
      items.push_back(byte_size(dtype) == 2 ? std::to_string(encode_half(values.at(i), dtype))
                                            : c_number(values.at(i)));
    }
  }
  const std::string data = items.empty() ? "NULL" : fmt::format("({}[]){{{}}}", type, fmt::join(items, ", "));
  std::string upper(name_of(dtype));
  for (char& c : upper) c = static_cast<char>(std::toupper(c));
  return fmt::format("      {{{}, {}, GRADCHECK_{}, {}, {{{}}}, {}}},\n", c_string(name),
                     present ? fmt::format("buffer({}, {} * sizeof({}))", data, like.size, type) : "NULL",
                     upper, like.rank, fmt::join(like.shape, like.shape + std::max(like.rank, 1), ", "),
                     like.size);
}

/// Declares `call` and its arrays at a point. `suffix` ends each name.
std::string c_tensors(const Case& loaded, const Kernel& kernel, const gradcheck_call& call,
                      const Request& request, const Point& point, std::string_view suffix) {
  const Node& node = loaded.nodes[0];
  Tensors arguments = arguments_of(node, edited(loaded.inputs, point));
  std::string extending;
  Index skipped_rows = 0;
  for (int k = 0; loaded.far && k < call.input_count; ++k) {
    if (std::ranges::count(loaded.far->tables, node.arguments[k].parameter) == 0) continue;
    skipped_rows = loaded.far->rows - arguments[k].shape()[0];
    extending += fmt::format(
        "  extend(&inputs[{0}], {1}, {2}, inputs[{0}].data);\n  extend(&grads[{0}], {1}, {2}, NULL);\n", k,
        loaded.far->rows, byte_size(arguments[k].dtype()));
  }
  for (int k = 0; loaded.far && k < call.input_count; ++k) {
    if (std::ranges::count(loaded.far->indices, node.arguments[k].parameter) == 0) continue;
    arguments[k] = arguments[k].copy();
    for (Index& index : arguments[k].writable_integers()) index += skipped_rows;
  }
  std::string inputs, gradients, outputs, dys, attributes, sharing;
  for (int k = 0; k < call.input_count; ++k) {
    inputs += c_tensor(call.inputs[k], call.inputs[k].name, arguments[k]);
    const auto place = std::ranges::find(request.wrt, node.arguments[k].slot) - request.wrt.begin();
    const bool is_wanted = place < std::ssize(request.wrt);
    if (request.mode == Mode::pushforward) {
      gradients += c_tensor(call.inputs[k], call.inputs[k].name,
                            is_wanted ? request.queries[0].tangents[place]
                                      : Tensor::zeros(arguments[k].shape(), arguments[k].dtype()),
                            arguments[k].is_float());
    } else {
      gradients +=
          c_tensor(call.inputs[k], call.inputs[k].name, {},
                   is_wanted || (arguments[k].is_float() && kernel.has(GRADCHECK_WRITES_ALL_GRADIENTS)));
    }
    const auto first = std::ranges::find(node.arguments, node.arguments[k].slot, &Node::Argument::slot) -
                       node.arguments.begin();
    if (first < k && kernel.has(GRADCHECK_WAY_ALIAS))
      sharing += fmt::format("  inputs{0}[{1}].data = inputs{0}[{2}].data;\n", suffix, k, first);
  }
  for (int k = 0; k < call.output_count; ++k) {
    outputs += c_tensor(call.outputs[k], "y", {});
    if (request.mode == Mode::pushforward) dys += c_tensor(call.outputs[k], "dy", {});
    if (request.mode == Mode::pullback)
      dys += c_tensor(call.outputs[k], "dy", request.queries[0].dys[k],
                      static_cast<bool>(request.queries[0].dys[k]));
  }
  for (const gradcheck_attr& attribute : std::span(call.attrs, call.attr_count)) {
    std::string integers;
    for (const Index value : std::span(attribute.integers, attribute.count))
      integers += c_integer(value) + ", ";
    attributes += fmt::format("      {{{}, {}, {}, (int64_t[]){{{}0}}, {}}},\n", c_string(attribute.name),
                              attribute.text != nullptr ? c_string(attribute.text) : "NULL",
                              c_number(attribute.number), integers, attribute.count);
  }
  const auto array = [&](std::string_view type, std::string_view name, const std::string& rows) {
    return fmt::format("  gradcheck_{} {}{}[] = {{\n{}  }};\n", type, name, suffix,
                       rows.empty() ? "      {0},\n" : rows);
  };
  const std::string members =
      fmt::format("{{inputs{0}, {1}, attrs{0}, {2}, outputs{0}, {3}, dys{0}, grads{0}, NULL}}", suffix,
                  call.input_count, call.attr_count, call.output_count);
  const std::string whole =
      kernel.has(GRADCHECK_SAVES_STATE)
          ? fmt::format("(gradcheck_call_state){{{}, allocate, NULL, {{NULL}}}}.call", members)
          : "(gradcheck_call)" + members;
  return array("tensor", "inputs", inputs) + array("attr", "attrs", attributes) +
         array("tensor", "outputs", outputs) + array("tensor", "dys", dys) +
         array("tensor", "grads", gradients) + sharing + extending +
         fmt::format("  gradcheck_call* call{} = &{};\n", suffix, whole);
}

/// The passes, in the order in which the request runs them.
std::string c_passes(const Kernel& kernel, const Request& request, bool is_far) {
  const Manner& manner = request.manner;
  const std::string_view next = "  if (status == GRADCHECK_OK) status = ";
  std::vector<std::string_view> calls{"call"};
  if (manner.companion) calls.insert(manner.companion_first ? calls.begin() : calls.end(), "call2");
  std::string code = "  int status = GRADCHECK_OK;\n";
  for (const std::string_view call : calls) {
    if (!request.skips_forward) code += fmt::format("{}kernel->forward({});\n", next, call);
  }
  if (request.order() == 0) return code;
  if (request.mode == Mode::pushforward) {
    return code +
           "  const gradcheck_traits* traits = gradcheck_get_traits()->traits;\n"
           "  while (strcmp(traits->kernel, kernel->name) != 0) ++traits;\n" +
           fmt::format("{}traits->jvp(call);\n", next);
  }
  if (manner.twice) calls.emplace_back("call");
  for (const std::string_view call : calls) {
    if (kernel.has(GRADCHECK_ADDS_GRADIENTS) && !is_far) code += fmt::format("  fill({}, 0);\n", call);
    code += fmt::format(
        "{0}kernel->backward ? kernel->backward({1}) : gradcheck_unsupported({1}, \"no backward\");\n", next,
        call);
  }
  return code;
}

std::string c_test(const Case& loaded, const Kernel& kernel, const Request& request, const Json& assertion) {
  const std::string& kind = assertion.at("kind").text("kind");
  const Json::Array& terms = assertion.at("terms").array("terms");
  std::string code;
  if (loaded.far) return "  return status != GRADCHECK_OK;\n";
  // With NaN among the inputs, only a crash or a hang is a fault.
  const auto holds_no_number = [](const Tensor& x) {
    return x.is_float() && !std::ranges::all_of(x.floats(), [](double v) { return std::isfinite(v); });
  };
  if ((kind == "crash" || kind == "timeout") && std::ranges::any_of(loaded.inputs, holds_no_number))
    return "  return 0;\n";
  const bool wants_error = assertion.at("rejects").flag("rejects");
  if (wants_error) code += "  if (status == GRADCHECK_REJECTED) return 0;\n";
  if (wants_error && terms.empty())
    return code + "  puts(\"got no error, expected GRADCHECK_REJECTED\");\n  return 1;\n";
  code +=
      "  if (status != GRADCHECK_OK) {\n    printf(\"got the error '%s', expected none\\n\", call->error ? "
      "call->error : \"\");\n    return 1;\n  }\n";
  if (kind == "mutates_input") {
    return code +
           "  for (int k = 0; k < count; ++k) {\n    if (memcmp(watched[k]->data, before[k], bytes[k]) != 0) "
           "return !!printf(\"got a changed %s, expected it unchanged\\n\", watched[k]->name);\n  }\n  "
           "return 0;\n";
  }
  if (terms.empty() && request.mode == Mode::pushforward)
    return code + "  return has_nan(dys, call->output_count) != 0;\n";
  if (terms.empty() && kind == "wrong_gradient" && kernel.has(GRADCHECK_ADDS_GRADIENTS))
    return code + std::string(accumulation_test);
  if (terms.empty())
    return code + fmt::format("  return has_nan({}) != 0;\n", request.order() > 0
                                                                  ? "grads, call->input_count"
                                                                  : "outputs, call->output_count");
  code += "  double got = 0;\n";
  for (const Json& term : terms) {
    const Index tensor = term.at("tensor").integer("tensor");
    const auto add = [&](std::string_view array, Index place) {
      code += fmt::format("  got += {} * at(&{}[{}], {});\n", term.at("sign").number("sign"), array, place,
                          term.at("index").integer("index"));
    };
    if (request.mode != Mode::pullback) add(request.order() == 0 ? "outputs" : "dys", tensor);
    // An input that is passed twice has the sum of two gradients.
    const std::vector<Node::Argument>& arguments = loaded.nodes[0].arguments;
    for (Index k = 0; request.mode == Mode::pullback && k < std::ssize(arguments); ++k) {
      if (arguments[k].slot == request.wrt[tensor]) add("grads", k);
    }
  }
  return code + fmt::format(
                    "  printf(\"got %.17g, expected %.17g\\n\", got, (double){});\n  return !(got >= {} && "
                    "got <= {});\n",
                    c_number(assertion.at("expected").number("expected")),
                    c_number(assertion.at("low").number("low")),
                    c_number(assertion.at("high").number("high")));
}

constexpr std::string_view snapshot = R"(  const gradcheck_tensor* watched[64];
  void* before[64];
  size_t bytes[64];
  int count = 0;
  for (int k = 0; k < call->input_count + (int)(sizeof dys / sizeof *dys) && count < 64; ++k) {
    const gradcheck_tensor* t = k < call->input_count ? &inputs[k] : &dys[k - call->input_count];
    const int wide = GRADCHECK_FLOAT64 | GRADCHECK_INT64, word = GRADCHECK_FLOAT32 | GRADCHECK_INT32 | GRADCHECK_UINT32;
    if (!t->data) continue;
    bytes[count] = t->size * (t->dtype & wide ? 8 : t->dtype & word ? 4 : t->dtype & (GRADCHECK_BOOL | GRADCHECK_INT8 | GRADCHECK_UINT8) ? 1 : 2);
    before[count] = buffer(t->data, bytes[count]);
    watched[count++] = t;
  }
)";

}  // namespace

std::string write_kernel_script(const Case& loaded, const Kernel& kernel, const gradcheck_call& call,
                                const Request& request, const std::string& assertion) {
  const Json parsed = parse_json(assertion);
  const bool may_abort = kernel.has(GRADCHECK_ABORTS_TO_REJECT) && parsed.at("rejects").flag("rejects");
  std::string body = fmt::format(
      "  const gradcheck_kernel* kernel = gradcheck_get_plugin()->kernels;\n"
      "  while (strcmp(kernel->name, {}) != 0) ++kernel;\n{}",
      c_string(loaded.nodes[0].op), c_tensors(loaded, kernel, call, request, request.queries[0].point, ""));
  if (request.manner.companion)
    body += c_tensors(loaded, kernel, call, request, *request.manner.companion, "2");
  if (parsed.at("kind").text("kind") == "mutates_input") body += snapshot;
  body += "  alarm(10); /* A hang ends here. */\n";
  if (may_abort) body += "  signal(SIGABRT, on_abort);\n";
  body += c_passes(kernel, request, loaded.far.has_value());
  // The function for an earlier case, which comes back below as part of the program.
  if (const Json* part = parsed.find("part"))
    return fmt::format("static int earlier_{}(void) {{\n{}  return status;\n}}\n\n", part->integer("part"),
                       body);
  body += c_test(loaded, kernel, request, parsed);

  const Json* const earlier = parsed.find("earlier");
  std::string code = fmt::format(
      "/* {}\n * Build it with the kernel's source:  cc -g -fsanitize=address,undefined "
      "-fno-sanitize-recover=all repro.c kernels.c -lm\n"
      " * It exits non-zero while the fault exists. */\n#define _POSIX_C_SOURCE 200809L\n#define ALIGNMENT "
      "{}\n{}",
      c_string(parsed.at("title").text("title")),
      std::max<std::size_t>(kernel.traits.alignment, alignof(std::max_align_t)), helpers);
  if (kernel.has(GRADCHECK_SAVES_STATE) || earlier != nullptr) code += saving_helper;
  if (kernel.has(GRADCHECK_ADDS_GRADIENTS) || earlier != nullptr) code += filling_helper;
  if (may_abort) code += abort_helper;
  if (loaded.far || earlier != nullptr) code += far_helper;
  code += "\nconst char* __asan_default_options(void) { return \"detect_leaks=0\"; }\n\n";
  if (earlier == nullptr) return code + "int main(void) {\n" + body + "}\n";
  std::string calls;
  for (std::size_t k = 0; k < earlier->array("earlier").size(); ++k) {
    code += earlier->array("earlier")[k].text("earlier");
    calls += fmt::format("  earlier_{}();\n", k);
  }
  return code +
         fmt::format(
             "static int last(void) {{\n{}}}\n\n/* The fault needs earlier calls in the same process. */\n"
             "int main(void) {{\n{}  for (int round = 0; round < {}; ++round) {{\n    if (last()) return "
             "1;\n  }}\n  return 0;\n}}\n",
             body, calls, parsed.at("rounds").integer("rounds"));
}

}  // namespace gradcheck
