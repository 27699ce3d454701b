#include "hlir/readers/graph/constant_syntax.h"

#include <array>
#include <charconv>
#include <cmath>
#include <optional>

#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "hlir/readers/suggestion.h"

namespace cinn_like {
namespace {

// Needs all of `text` to be the number, and takes no notice of the locale.
template <typename Number, typename... Base>
std::optional<Number> FromChars(absl::string_view text, Base... base) {
  Number number{};
  const char* end = text.data() + text.size();
  const std::from_chars_result result = std::from_chars(text.data(), end, number, base...);
  return result.ec == std::errc() && result.ptr == end ? std::optional(number) : std::nullopt;
}

std::optional<Scalar> ParseBits(absl::string_view digits, DType dtype) {
  const std::optional<uint64_t> bits = FromChars<uint64_t>(digits, 16);
  if (!bits || Scalar::FromBits(dtype, *bits).bits() != *bits) return std::nullopt;
  return Scalar::FromBits(dtype, *bits);
}

std::optional<Scalar> ParseFloat(absl::string_view text, DType dtype) {
  const std::optional<double> real = FromChars<double>(text);
  if (!real) return std::nullopt;
  const Scalar scalar = Scalar::FromDouble(dtype, *real);
  const double held = scalar.ToDouble();
  if (!std::isfinite(held) && held != *real && !std::isnan(*real)) return std::nullopt;
  return scalar;
}

std::optional<Scalar> ParseInteger(absl::string_view text, DType dtype) {
  if (dtype == kBool && (text == "true" || text == "false")) {
    return Scalar::FromBits(kBool, text == "true" ? 1 : 0);
  }
  if (dtype == kU64) {
    if (const auto bits = FromChars<uint64_t>(text)) return Scalar::FromBits(kU64, *bits);
  }
  std::optional<int64_t> integer = FromChars<int64_t>(text);
  // A whole number may be written as 2.0 or 1e6, as long as a double holds it exactly.
  const std::optional<double> real = FromChars<double>(text);
  if (!integer && real && std::fabs(*real) < 0x1p53 && *real == std::trunc(*real)) {
    integer = static_cast<int64_t>(*real);
  }
  if (!integer || (*integer < 0 && !IsSigned(dtype))) return std::nullopt;
  const Scalar scalar = Scalar::FromInt(dtype, *integer);
  return scalar.ToInt() == *integer ? std::optional(scalar) : std::nullopt;
}

std::optional<Scalar> Parse(absl::string_view text, DType dtype) {
  if (absl::ConsumePrefix(&text, "0x")) return ParseBits(text, dtype);
  if (absl::ConsumePrefix(&text, "+") && absl::StartsWith(text, "-")) return std::nullopt;
  return IsFloat(dtype) ? ParseFloat(text, dtype) : ParseInteger(text, dtype);
}

template <typename... Format>
std::string ToChars(double value, Format... format) {
  std::array<char, 32> text{};
  return {text.data(), std::to_chars(text.data(), text.data() + text.size(), value, format...).ptr};
}

std::string Format(Scalar scalar) {
  const DType dtype = scalar.type();
  if (dtype == kBool) return scalar.bits() != 0 ? "true" : "false";
  if (IsSigned(dtype)) return absl::StrCat(scalar.ToInt());
  if (IsUnsigned(dtype)) return absl::StrCat(scalar.bits());
  for (int digits = 1; digits <= 17; ++digits) {
    const std::string text = ToChars(scalar.ToDouble(), std::chars_format::general, digits);
    // Printing once more turns 1e+02 into 100.
    if (Parse(text, dtype) == scalar) return ToChars(*FromChars<double>(text));
  }
  // Only a NaN with a payload gets here.
  return absl::StrCat("0x", absl::Hex(scalar.bits()));
}

}  // namespace

bool IsNumber(absl::string_view text) { return Parse(text, kF64) || Parse(text, kBool); }

absl::StatusOr<Scalar> ParseNumber(absl::string_view text, DType dtype) {
  if (const std::optional<Scalar> scalar = Parse(text, dtype)) return *scalar;
  if (IsNumber(text)) return BadInput(Name(dtype), " cannot hold ", Quoted(text));
  return BadInput(Quoted(text), " is not a number");
}

absl::StatusOr<Tensor> ParseNumbers(absl::string_view text, DType dtype) {
  std::vector<Scalar> scalars;
  for (absl::string_view word :
       absl::StrSplit(text, absl::ByAnyChar(", \t\r\n[]"), absl::SkipEmpty())) {
    ASSIGN_OR_RETURN(scalars.emplace_back(), ParseNumber(word, dtype));
  }
  Tensor tensor(dtype, {std::ssize(scalars)});
  for (int64_t i = 0; i < tensor.size(); ++i) tensor.Set(i, scalars[i]);
  return tensor;
}

std::string FormatNumbers(const Tensor& tensor) {
  std::string text;
  for (int64_t i = 0; i < tensor.size(); ++i) {
    absl::StrAppend(&text, i == 0 ? "" : ", ", Format(tensor.Get(i)));
  }
  return text;
}

}  // namespace cinn_like
