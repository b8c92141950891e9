#include "tool/shell_command.h"

#include <algorithm>
#include <array>
#include <string_view>
#include <utility>

namespace gradcheck {
namespace {

struct Token {
  std::size_t start;
  std::string text;  ///< Without its quotes.
  bool is_operator;
};

std::vector<Token> tokens_of(std::string_view command) {
  constexpr std::string_view operators = ";&|<>()`\n";
  std::vector<Token> tokens;
  char quote = 0;
  bool in_word = false;
  for (std::size_t at = 0; at < command.size(); ++at) {
    const char c = command[at];
    if (quote == 0 && (c == ' ' || c == '\t')) {
      in_word = false;
    } else if (quote == 0 && operators.find(c) != std::string_view::npos) {
      const bool goes_on = !tokens.empty() && tokens.back().is_operator &&
                           tokens.back().start + tokens.back().text.size() == at;
      if (!goes_on) tokens.push_back({at, "", true});
      tokens.back().text += c;
      in_word = false;
    } else {
      if (!std::exchange(in_word, true)) tokens.push_back({at, "", false});
      if (c == quote || (quote == 0 && (c == '"' || c == '\''))) {
        quote = quote == 0 ? c : '\0';
      } else {
        tokens.back().text += c == '\\' && quote != '\'' && at + 1 < command.size() ? command[++at] : c;
      }
    }
  }
  return tokens;
}

bool is_redirection(const Token& token) {
  constexpr std::array<std::string_view, 5> redirections{"<", ">", ">>", ">&", "<&"};
  return token.is_operator && std::ranges::count(redirections, token.text) > 0;
}

/// Words after which the shell still has work to do, or that it runs itself.
bool is_for_the_shell(const std::string& word) {
  constexpr std::array<std::string_view, 17> words{"!",    ".",    ":",     "{",    "case", "command",
                                                   "eval", "exec", "exit",  "for",  "if",   "source",
                                                   "time", "trap", "until", "wait", "while"};
  return word.starts_with('#') || std::ranges::count(words, word) > 0;
}

}  // namespace

std::string replacing_the_shell(const std::string& command) {
  const Token* program = nullptr;
  bool starts_a_command = true;
  const std::vector<Token> tokens = tokens_of(command);
  for (const Token& token : tokens) {
    if (token.is_operator && !is_redirection(token)) {
      if (token.text != ";" && token.text != "&&" && token.text != "||" && token.text != "\n") return command;
      starts_a_command = true;
    } else if (starts_a_command && (token.is_operator || token.text.find('=') == std::string::npos)) {
      if (token.is_operator || is_for_the_shell(token.text)) return command;
      program = &token;
      starts_a_command = false;
    }
  }
  return program == nullptr ? command : std::string(command).insert(program->start, "exec ");
}

std::vector<std::string> words_read_by(const std::string& command) {
  std::vector<std::string> words;
  for (const Token& token : tokens_of(command)) {
    if (!token.is_operator) words.push_back(token.text.substr(token.text.find('=') + 1));
  }
  return words;
}

}  // namespace gradcheck
