#include <fmt/format.h>

#include <nlohmann/json.hpp>
#include <optional>

#include "checkers/interrupt.h"
#include "checkers/io/json.h"
#include "checkers/io/saved_text.h"

namespace gradcheck {
namespace {

struct Cursor {
  const char* at;
  int line;
  int token_line;  ///< The line of the last character that was not white space.
};

/// Lets the builder see how far nlohmann's lexer has read, which is all that it lacks for line numbers.
struct TrackingIterator {
  // NOLINTBEGIN(readability-identifier-naming)
  using iterator_category = std::input_iterator_tag;
  using value_type = char;
  using difference_type = std::ptrdiff_t;
  using pointer = const char*;
  using reference = const char&;
  // NOLINTEND(readability-identifier-naming)

  reference operator*() const { return *at; }
  TrackingIterator& operator++() {
    if (*at == '\n') ++cursor->line;
    if (*at != '\n' && *at != ' ') cursor->token_line = cursor->line;
    cursor->at = ++at;
    return *this;
  }
  bool operator==(const TrackingIterator& other) const { return at == other.at; }

  const char* at;
  Cursor* cursor;
};

class Builder : public nlohmann::json_sax<nlohmann::json> {
 public:
  explicit Builder(const Cursor& cursor) : cursor_(cursor) {}

  bool null() override { return add({}); }
  bool boolean(bool value) override { return add(value); }
  bool number_integer(number_integer_t value) override { return add(Index{value}); }
  bool number_unsigned(number_unsigned_t value) override {
    return std::in_range<Index>(value) ? add(static_cast<Index>(value))
                                       : add(Json::HugeInteger{static_cast<double>(value)});
  }
  bool number_float(number_float_t value, const string_t& written) override {
    return written.find_first_of(".eE") == std::string::npos ? add(Json::HugeInteger{value}) : add(value);
  }
  bool string(string_t& value) override { return add(std::make_shared<const std::string>(std::move(value))); }
  bool binary(binary_t& /*value*/) override { return false; }
  bool start_object(std::size_t /*size*/) override { return open(true); }
  bool start_array(std::size_t /*size*/) override { return open(false); }

  bool key(string_t& name) override {
    open_.back().members.emplace_back(std::move(name), Json());
    return true;
  }

  bool end_object() override {
    Json::Object& members = open_.back().members;
    std::vector<const Json::Object::value_type*> sorted;
    sorted.reserve(members.size());
    for (const auto& member : members) sorted.push_back(&member);
    std::sort(sorted.begin(), sorted.end(),
              [](auto* a, auto* b) { return std::tie(a->first, a) < std::tie(b->first, b); });
    const auto twin = std::adjacent_find(sorted.begin(), sorted.end(),
                                         [](auto* a, auto* b) { return a->first == b->first; });
    if (twin != sorted.end())
      twin[1]->second.fail((*twin)->first,
                           "duplicate key: it is repeated in one object, so its value is ambiguous");
    return close(std::make_shared<const Json::Object>(std::move(members)));
  }

  bool end_array() override {
    return close(std::make_shared<const Json::Array>(std::move(open_.back().items)));
  }

  bool parse_error(std::size_t /*position*/, const std::string& /*token*/,
                   const nlohmann::json::exception& error) override {
    std::string_view cause = error.what();
    const std::size_t detail = cause.find(" - ");
    cause.remove_prefix(detail != std::string_view::npos ? detail + 3 : cause.find("] ") + 2);
    const bool encoding = cause.find("UTF-8") != std::string_view::npos;
    throw InputError(encoding ? "the text is not valid UTF-8; save the file as UTF-8"
                              : "invalid JSON: " + std::string(cause.substr(0, 200)),
                     cursor_.token_line);
  }

  Json take_result() { return std::move(result_); }

 private:
  struct Container {
    bool is_object;
    int line;
    Json::Array items = {};
    Json::Object members = {};
  };

  bool open(bool is_object) {
    if (open_.size() == max_json_depth) {
      throw InputError(fmt::format("nesting is over the depth limit of {} levels", max_json_depth),
                       cursor_.token_line);
    }
    open_.push_back({is_object, cursor_.token_line});
    return true;
  }

  bool close(Json::Value value) {
    const int line = open_.back().line;
    open_.pop_back();
    return place(Json(std::move(value), line));
  }

  bool add(Json::Value value) { return place(Json(std::move(value), cursor_.token_line)); }

  bool place(Json value) {
    throw_if_interrupted();
    if (open_.empty()) {
      result_ = std::move(value);
    } else if (open_.back().is_object) {
      open_.back().members.back().second = std::move(value);
    } else {
      open_.back().items.push_back(std::move(value));
    }
    return true;
  }

  const Cursor& cursor_;
  std::vector<Container> open_;
  Json result_;
};

Json parse_value(Cursor& cursor, const char* end) {
  Builder builder(cursor);
  nlohmann::json::sax_parse(TrackingIterator{cursor.at, &cursor}, TrackingIterator{end, &cursor}, &builder,
                            nlohmann::json::input_format_t::json, /*strict=*/false);
  return builder.take_result();
}

/// Whether the line at `start` and the next each look like an object of their own.
bool is_one_value_a_line(std::string_view start) {
  const std::size_t line_end = std::min(start.find('\n'), start.size());
  const std::size_t next = start.find_first_not_of('\n', line_end);
  return start.substr(0, line_end).find(':') != std::string_view::npos && next != std::string_view::npos &&
         start[next] == '{';
}

}  // namespace

std::vector<Json> parse_json_values(std::string bytes,
                                    const std::function<void(const InputError&)>& on_error) {
  const std::string text = to_strict_json(decode_text(std::move(bytes)));
  const char* const end = text.data() + text.size();
  std::vector<Json> values;
  Cursor cursor{text.data(), 1, 1};
  while (true) {
    for (; cursor.at != end && std::string_view(" \t\n,").find(*cursor.at) != std::string_view::npos;
         ++cursor.at) {
      if (*cursor.at == '\n') ++cursor.line;
    }
    if (cursor.at == end) return values;
    const Cursor start = cursor;
    try {
      values.push_back(parse_value(cursor, end));
    } catch (const InputError& error) {
      if (!on_error) throw;
      const bool resume = *start.at == '{' && is_one_value_a_line({start.at, end});
      on_error(resume ? InputError(error.what(), start.line, error.key) : error);
      if (!resume) return values;
      cursor = {std::find(start.at, end, '\n'), start.line, start.line};
    }
  }
}

Json parse_json(std::string bytes) {
  const std::vector<Json> values = parse_json_values(std::move(bytes));
  if (values.empty()) throw InputError("the file is empty");
  if (values.size() > 1) values[1].fail("", "there is more text after the JSON value");
  return values[0];
}

}  // namespace gradcheck
