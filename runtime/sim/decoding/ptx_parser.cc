#include "runtime/sim/decoding/ptx_parser.h"

#include <algorithm>
#include <bit>
#include <charconv>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "hlir/status.h"

namespace cinn_like::sim {
namespace {

constexpr int64_t kMaxVariableBytes = int64_t{1} << 30;
// Looking up a name visits each scope around it.
constexpr int kDeepestScope = 64;

struct Token {
  // Empty at the end of the text.
  absl::string_view text;
  int line = 0;
};

bool IsWordCharacter(char c) {
  return absl::ascii_isalnum(c) || c == '_' || c == '$' || c == '%' || c == '.';
}

// A word keeps its dots and double colons, so that an opcode and its modifiers are one token.
size_t TokenLength(absl::string_view text) {
  if (text[0] == '"') return std::min(text.find('"', 1), text.size() - 1) + 1;
  size_t length = 0;
  while (length < text.size()) {
    if (IsWordCharacter(text[length])) {
      ++length;
    } else if (absl::StartsWith(text.substr(length), "::")) {
      length += 2;
    } else {
      break;
    }
  }
  return std::max<size_t>(length, 1);
}

std::vector<Token> Tokenize(absl::string_view text) {
  std::vector<Token> tokens;
  int line = 1;
  while (!text.empty() && text[0] != '\0') {
    size_t length = 1;
    if (absl::StartsWith(text, "//")) {
      length = std::min(text.find('\n'), text.size());
    } else if (absl::StartsWith(text, "/*")) {
      length = std::min(text.find("*/", 2), text.size() - 2) + 2;
    } else if (!absl::ascii_isspace(text[0])) {
      length = TokenLength(text);
      tokens.push_back({text.substr(0, length), line});
    }
    line += static_cast<int>(std::count(text.begin(), text.begin() + length, '\n'));
    text.remove_prefix(length);
  }
  tokens.push_back({"", line});
  return tokens;
}

std::optional<Operand> ParseLiteral(absl::string_view text) {
  Operand literal{.kind = Operand::kInteger};
  int base = 10;
  const char prefix = text.size() > 1 && text[0] == '0' ? absl::ascii_tolower(text[1]) : ' ';
  if (prefix == 'x' || prefix == 'f' || prefix == 'd' || prefix == 'b') {
    base = prefix == 'b' ? 2 : 16;
    if (prefix == 'f') literal.kind = Operand::kSingle;
    if (prefix == 'd') literal.kind = Operand::kDouble;
    text.remove_prefix(2);
  } else if (absl::StrContains(text, '.')) {
    double value = 0;
    if (!absl::SimpleAtod(text, &value)) return std::nullopt;
    return Operand{.kind = Operand::kDouble, .bits = std::bit_cast<uint64_t>(value)};
  } else if (absl::ascii_isdigit(prefix)) {
    base = 8;
  }
  absl::ConsumeSuffix(&text, "U");
  const auto [end, error] = std::from_chars(text.begin(), text.end(), literal.bits, base);
  if (error != std::errc() || end != text.end()) return std::nullopt;
  return literal;
}

// The first error skips to the end of the text, which ends every loop.
class Parser {
 public:
  explicit Parser(absl::string_view text) : tokens_(Tokenize(text)) {}

  absl::StatusOr<Module> Parse() {
    while (!AtEnd()) ParseTopLevel();
    RETURN_IF_ERROR(status_);
    return std::move(module_);
  }

 private:
  absl::string_view Peek(size_t ahead = 0) const {
    return tokens_[std::min(position_ + ahead, tokens_.size() - 1)].text;
  }
  bool AtEnd() const { return Peek().empty(); }
  bool AtNumber() const { return !AtEnd() && absl::ascii_isdigit(Peek()[0]); }
  int line() const { return tokens_[position_].line; }

  absl::string_view Next() { return AtEnd() ? "" : tokens_[position_++].text; }

  bool Accept(absl::string_view text) {
    if (Peek() != text) return false;
    Next();
    return true;
  }

  void Expect(absl::string_view text) {
    if (!Accept(text)) Expected(absl::StrCat("'", text, "'"));
  }

  void Expected(absl::string_view what) {
    if (status_.ok()) {
      status_ = BadInput("PTX line ", line(), ": expected ", what, " but found ",
                         AtEnd() ? "the end" : absl::StrCat("'", Peek(), "'"));
    }
    position_ = tokens_.size() - 1;
  }

  void SkipLine() {
    for (const int first = line(); !AtEnd() && line() == first;) Next();
  }

  void SkipPast(absl::string_view text) {
    while (!AtEnd() && Peek() != text) Next();
    Expect(text);
  }

  std::string ParseName() {
    if (AtEnd() || AtNumber() || !IsWordCharacter(Peek()[0]) || Peek()[0] == '.') {
      Expected("a name or a known directive");
    }
    return std::string(Next());
  }

  Operand ParseNumber() {
    const bool negative = Accept("-");
    std::optional<Operand> literal = AtNumber() ? ParseLiteral(Peek()) : std::nullopt;
    if (!literal) {
      Expected("a number");
      return {};
    }
    Next();
    if (negative && literal->kind == Operand::kInteger) literal->bits = -literal->bits;
    if (negative && literal->kind == Operand::kSingle) literal->bits ^= 1ULL << 31;
    if (negative && literal->kind == Operand::kDouble) literal->bits ^= 1ULL << 63;
    return *literal;
  }

  int64_t ParseSize() {
    const uint64_t size = ParseNumber().bits;
    if (size <= kMaxVariableBytes) return static_cast<int64_t>(size);
    Expected("a smaller size");
    return 0;
  }

  Type ParseTypeDirective() {
    const std::optional<Type> type = ParseType(absl::StripPrefix(Peek(), "."));
    if (!type) Expected("a type");
    Next();
    return type.value_or(kB32);
  }

  std::optional<Space> AcceptSpace() {
    if (Accept(".global")) return Space::kGlobal;
    if (Accept(".const")) return Space::kConst;
    if (Accept(".shared")) return Space::kShared;
    if (Accept(".local")) return Space::kLocal;
    if (Accept(".param")) return Space::kParam;
    return std::nullopt;
  }

  void ParseTopLevel() {
    if (Peek() == ".version" || Peek() == ".file") return SkipLine();
    if (Accept(".section")) return SkipPast("}");
    if (Accept(".pragma")) return SkipPast(";");
    if (Accept(".address_size")) return Expect("64");
    if (Accept(".visible") || Accept(".extern") || Accept(".weak")) return;
    if (Accept(".entry")) return ParseFunction(/*is_entry=*/true);
    if (Accept(".func")) return ParseFunction(/*is_entry=*/false);
    if (Accept(".target")) {
      const absl::string_view number = absl::StripPrefix(Peek(), "sm_");
      std::from_chars(number.begin(), number.end(), module_.arch);
      module_.only_that_arch = absl::EndsWith(number, "a");
      return SkipLine();
    }
    const std::optional<Space> space = AcceptSpace();
    if (!space) return Expected("a known directive");
    const Variable variable = ParseVariable(*space);
    module_.variables[variable.name] = variable;
    Expect(";");
  }

  Variable ParseVariable(Space space) {
    Variable variable{.space = space};
    if (Accept(".align")) variable.alignment = ParseSize();
    const Type type = ParseTypeDirective();
    variable.alignment = std::max<int64_t>(variable.alignment, type.bytes);
    // These describe what a parameter points to.
    if (Accept(".ptr")) {
      AcceptSpace();
      if (Accept(".align")) ParseSize();
    }
    variable.name = ParseName();
    variable.bytes = type.bytes;
    while (Accept("[")) {
      variable.bytes *= Peek() == "]" ? 0 : ParseSize();
      if (variable.bytes > kMaxVariableBytes) Expected("a smaller array");
      Expect("]");
    }
    if (Accept("=")) {
      const bool braces = Accept("{");
      do {
        const uint64_t bits = LiteralBits(ParseNumber(), type);
        for (int i = 0; i < type.bytes; ++i) variable.initializer.push_back(bits >> (8 * i));
      } while (braces && Accept(","));
      if (braces) Expect("}");
      variable.bytes = std::max<int64_t>(variable.bytes, std::ssize(variable.initializer));
    }
    return variable;
  }

  std::vector<Variable> ParseParameters() {
    std::vector<Variable> parameters;
    if (!Accept("(") || Accept(")")) return parameters;
    do {
      Expect(".param");
      parameters.push_back(ParseVariable(Space::kParam));
    } while (Accept(","));
    Expect(")");
    return parameters;
  }

  void ParseFunction(bool is_entry) {
    static constexpr absl::string_view kDirectives[] = {
        ".maxntid",         ".reqntid",           ".minnctapersm",   ".maxnreg",
        ".explicitcluster", ".reqnctapercluster", ".maxclusterrank", ".noreturn"};
    Function function{.is_entry = is_entry};
    function.results = ParseParameters();
    function.name = ParseName();
    function.parameters = ParseParameters();
    while (std::ranges::count(kDirectives, Peek()) > 0) {
      std::vector<int64_t>& values = function.directives[std::string(Next().substr(1))];
      while (AtNumber()) {
        values.push_back(ParseSize());
        Accept(",");
      }
    }
    if (Accept(";")) return;
    ParseBody(function);
    const std::string name = function.name;
    module_.functions[name] = std::move(function);
  }

  void ParseBody(Function& function) {
    Expect("{");
    function.scopes.emplace_back();
    for (int scope = 0, depth = 1; depth > 0;) {
      if (AtEnd()) return Expected("'}'");
      if (Accept("{")) {
        if (++depth > kDeepestScope) return Expected("at most 64 levels of braces");
        function.scopes.push_back({.parent = scope});
        scope = static_cast<int>(function.scopes.size()) - 1;
      } else if (Accept("}")) {
        scope = function.scopes[scope].parent;
        --depth;
      } else if (Peek(1) == ":") {
        ParseLabel(function.scopes[scope], static_cast<int>(function.statements.size()));
      } else if (Peek()[0] == '.') {
        ParseDeclaration(function.scopes[scope]);
      } else if (!Accept(";")) {
        function.statements.push_back(ParseStatement(scope));
      }
    }
  }

  void ParseLabel(Scope& scope, int statement) {
    const std::string name = ParseName();
    Expect(":");
    if (Accept(".branchtargets")) {
      scope.branch_tables[name] = ParseTerms(";");
    } else {
      scope.labels[name] = statement;
    }
  }

  void ParseDeclaration(Scope& scope) {
    if (Peek() == ".loc") return SkipLine();
    if (Accept(".pragma")) return SkipPast(";");
    if (const std::optional<Space> space = AcceptSpace()) {
      const Variable variable = ParseVariable(*space);
      scope.variables[variable.name] = variable;
      return Expect(";");
    }
    // Inline assembly often leaves out the space, as in ".reg.b32".
    if (absl::StartsWith(Peek(), ".reg.")) {
      tokens_[position_].text.remove_prefix(4);
    } else {
      Expect(".reg");
    }
    const Type type = ParseTypeDirective();
    do {
      Scope::Registers& registers = scope.registers[ParseName()];
      registers.type = type;
      if (Accept("<")) {
        registers.count = ParseSize();
        Expect(">");
      }
    } while (Accept(","));
    Expect(";");
  }

  Statement ParseStatement(int scope) {
    Statement statement{.line = line(), .scope = scope};
    if (Accept("@")) statement.guard = ParseTerm();
    statement.opcode = ParseName();
    if (Accept(";")) return statement;
    do {
      statement.operands.push_back(ParseOperand());
    } while (Accept(","));
    Expect(";");
    return statement;
  }

  // A literal, or a name with an optional offset.
  Operand ParseTerm() {
    if (AtNumber() || Peek() == "-") return ParseNumber();
    Operand term;
    term.negated = Accept("!");
    term.name = ParseName();
    if (Accept("+") || Peek() == "-") term.bits = ParseNumber().bits;
    return term;
  }

  std::vector<Operand> ParseTerms(absl::string_view closer) {
    std::vector<Operand> terms;
    if (Accept(closer)) return terms;
    do {
      terms.push_back(ParseTerm());
    } while (Accept(","));
    Expect(closer);
    return terms;
  }

  Operand ParseAddress() {
    Operand address{.kind = Operand::kAddress, .elements = {ParseTerm()}};
    if (Accept(",")) {
      Expect("{");
      for (Operand& coordinate : ParseTerms("}")) address.elements.push_back(std::move(coordinate));
    }
    Expect("]");
    return address;
  }

  Operand ParseOperand() {
    if (Accept("{")) return {.kind = Operand::kList, .elements = ParseTerms("}")};
    if (Accept("(")) return {.kind = Operand::kList, .elements = ParseTerms(")")};
    if (Accept("[")) return ParseAddress();
    Operand term = ParseTerm();
    if (Accept("|")) return {.kind = Operand::kPair, .elements = {term, ParseTerm()}};
    return term;
  }

  std::vector<Token> tokens_;
  size_t position_ = 0;
  Module module_;
  absl::Status status_;
};

}  // namespace

absl::StatusOr<Module> ParsePtx(absl::string_view text) { return Parser(text).Parse(); }

}  // namespace cinn_like::sim
