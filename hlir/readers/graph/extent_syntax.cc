#include "hlir/readers/graph/extent_syntax.h"

#include <algorithm>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "hlir/extent_limits.h"
#include "hlir/readers/suggestion.h"

namespace cinn_like {
namespace {

// These bound the parser's stack, and the work of multiplying out products of sums.
constexpr int kMostOperands = 256;
constexpr size_t kMostAddends = 256;

// Bytes beyond ASCII count as letters, so that names may be in any script.
bool IsNameCharacter(char c) {
  return absl::ascii_isalnum(c) || c == '_' || !absl::ascii_isascii(c);
}

// Recursive descent. The first error sticks.
class Parser {
 public:
  Parser(absl::string_view text, const DimensionScope& scope)
      : text_(text), rest_(text), scope_(scope) {}

  Expr Extent() {
    operands_ = 0;
    const Expr extent = Sum();
    if (!extent.valid()) Fail("an extent overflows 64 bits, or divides by a number below 1");
    if (const absl::Status fits = CheckExtent(extent); !fits.ok()) return Fail(fits.message());
    return extent;
  }

  Shape List() {
    Shape shape;
    Expect("[");
    while (status_.ok() && !Accept("]")) {
      if (shape.size() == kMaxRank) Fail("the rank is above the limit of ", kMaxRank);
      shape.push_back(Extent());
      if (Accept("]")) break;
      if (!Accept(",")) Expected("',' or ']'");
    }
    return shape;
  }

  template <typename T>
  absl::StatusOr<T> Finish(T result) {
    if (!absl::StripAsciiWhitespace(rest_).empty()) Expected("nothing more");
    if (!status_.ok()) return status_;
    return result;
  }

 private:
  Expr Sum() {
    Expr sum = Term();
    while (status_.ok()) {
      if (Accept("+")) {
        sum = sum + Term();
      } else if (Accept("-")) {
        sum = sum - Term();
      } else {
        break;
      }
    }
    return sum;
  }

  Expr Term() {
    Expr term = Operand();
    while (status_.ok()) {
      if (Accept("*")) {
        const Expr factor = Operand();
        if (term.addends().size() * factor.addends().size() > kMostAddends) return TooLong();
        term = term * factor;
      } else if (Accept("//") || Accept("/")) {
        term = term / Operand();
      } else if (Accept("%")) {
        term = term % Operand();
      } else {
        break;
      }
    }
    return term;
  }

  Expr Operand() {
    if (++operands_ > kMostOperands) return TooLong();
    if (Accept("-")) return -Operand();
    if (Accept("(")) {
      const Expr inner = Sum();
      Expect(")");
      return inner;
    }
    if (Accept("`")) return Lookup(QuotedName());
    const std::string word(rest_.begin(),
                           std::find_if_not(rest_.begin(), rest_.end(), IsNameCharacter));
    if (word.empty()) return Expected("a number or a dimension");
    rest_.remove_prefix(word.size());
    if (absl::ascii_isdigit(word[0])) {
      int64_t number = 0;
      return absl::SimpleAtoi(word, &number) ? number
                                             : Fail("'", word, "' is not a 64-bit integer");
    }
    if ((word != "min" && word != "max") || !Accept("(")) return Lookup(word);
    const Expr a = Sum();
    Expect(",");
    const Expr b = Sum();
    Expect(")");
    return word == "min" ? Min(a, b) : Max(a, b);
  }

  // What follows an opening backquote. Two backquotes stand for one.
  std::string QuotedName() {
    std::string name;
    for (size_t end = rest_.find('`'); end != absl::string_view::npos; end = rest_.find('`')) {
      absl::StrAppend(&name, rest_.substr(0, end));
      rest_.remove_prefix(end + 1);
      if (!absl::ConsumePrefix(&rest_, "`")) return name;
      name += '`';
    }
    Fail("a backquote is not closed");
    return name;
  }

  Expr Lookup(const std::string& name) {
    if (const auto found = scope_.find(name); found != scope_.end()) return found->second;
    if (!status_.ok()) return 1;
    std::vector<absl::string_view> names;
    for (const auto& [known, extent] : scope_) names.push_back(known);
    return Fail("no dim is named '", name, "'", Suggestion(name, names));
  }

  bool Accept(absl::string_view token) {
    rest_ = absl::StripLeadingAsciiWhitespace(rest_);
    return absl::ConsumePrefix(&rest_, token);
  }
  void Expect(absl::string_view token) {
    if (!Accept(token)) Expected(absl::StrCat("'", token, "'"));
  }
  Expr Expected(absl::string_view what) {
    return Fail("expected ", what, " at ", rest_.empty() ? "the end" : Quoted(rest_));
  }
  Expr TooLong() { return Fail("the expression is too long"); }
  template <typename... Parts>
  Expr Fail(const Parts&... parts) {
    status_.Update(BadInput("in ", Quoted(text_), ": ", parts...));
    return 1;
  }

  absl::string_view text_;
  absl::string_view rest_;
  const DimensionScope& scope_;
  int operands_ = 0;
  absl::Status status_;
};

std::string FormatName(const std::string& name) {
  const bool bare = !name.empty() && !absl::ascii_isdigit(name[0]) &&
                    std::all_of(name.begin(), name.end(), IsNameCharacter);
  return bare ? name : absl::StrCat("`", absl::StrReplaceAll(name, {{"`", "``"}}), "`");
}

std::string FormatOperand(Expr extent) {
  const Atom* atom = extent.atom();
  const bool bare = extent.is_constant() || (atom != nullptr && atom->kind == Atom::kSymbol);
  return bare ? FormatExtent(extent) : absl::StrCat("(", FormatExtent(extent), ")");
}

std::string FormatAtom(const Atom& atom) {
  if (atom.kind == Atom::kSymbol) return FormatName(atom.name);
  if (atom.kind == Atom::kMin || atom.kind == Atom::kMax) {
    return absl::StrCat(atom.kind == Atom::kMin ? "min(" : "max(", FormatExtent(atom.a), ", ",
                        FormatExtent(atom.b), ")");
  }
  const char* sign = atom.kind == Atom::kProduct ? "*" : atom.kind == Atom::kDiv ? "/" : "%";
  return absl::StrCat(FormatOperand(atom.a), sign, FormatOperand(atom.b));
}

}  // namespace

absl::StatusOr<Expr> ParseExtent(absl::string_view text, const DimensionScope& scope) {
  Parser parser(text, scope);
  return parser.Finish(parser.Extent());
}

absl::StatusOr<Shape> ParseShape(absl::string_view text, const DimensionScope& scope) {
  Parser parser(text, scope);
  return parser.Finish(parser.List());
}

absl::StatusOr<Type> ParseType(absl::string_view text, const DimensionScope& scope) {
  const size_t bracket = text.find('[');
  ASSIGN_OR_RETURN(const DType dtype, ParseElementType(text.substr(0, bracket)));
  if (bracket == absl::string_view::npos) return Type{dtype};
  ASSIGN_OR_RETURN(Shape shape, ParseShape(text.substr(bracket), scope));
  return Type{dtype, std::move(shape)};
}

absl::StatusOr<DType> ParseElementType(absl::string_view text) {
  text = absl::StripAsciiWhitespace(text);
  if (const std::optional<DType> dtype = ParseDType(text)) return *dtype;
  std::vector<absl::string_view> names;
  for (DType dtype : kAllDTypes) names.push_back(Name(dtype));
  return BadInput(Quoted(text), " is not an element type; they are ", absl::StrJoin(names, ", "));
}

std::string FormatExtent(Expr extent) {
  std::string text;
  // Appends a sign, and returns the magnitude that should follow it.
  const auto add_sign = [&](int64_t number) {
    text += text.empty() ? (number < 0 ? "-" : "") : (number < 0 ? " - " : " + ");
    return number < 0 ? -static_cast<uint64_t>(number) : number;
  };
  for (const auto& [coefficient, atom] : extent.addends()) {
    const uint64_t magnitude = add_sign(coefficient);
    if (magnitude != 1) absl::StrAppend(&text, magnitude, "*");
    const bool divides = atom->kind == Atom::kDiv || atom->kind == Atom::kMod;
    text += divides && coefficient != 1 ? FormatOperand(Expr::Of(atom)) : FormatAtom(*atom);
  }
  if (text.empty() || extent.constant_part() != 0) {
    const uint64_t magnitude = add_sign(extent.constant_part());
    absl::StrAppend(&text, magnitude);
  }
  return text;
}

std::string FormatShape(const Shape& shape) {
  std::vector<std::string> extents;
  for (Expr extent : shape) extents.push_back(FormatExtent(extent));
  return absl::StrCat("[", absl::StrJoin(extents, ", "), "]");
}

std::string FormatType(const Type& type) {
  return absl::StrCat(Name(type.dtype), type.shape.empty() ? "" : FormatShape(type.shape));
}

}  // namespace cinn_like
