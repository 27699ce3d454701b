#include "runtime/program/sizes.h"

#include <algorithm>
#include <utility>

#include "proto/program.pb.h"

namespace cinn_like {
namespace {

using proto::Formula;

std::optional<int64_t> Compute(Formula::Op op, int64_t a, int64_t b) {
  int64_t result = 0;
  switch (op) {
    case Formula::ADD:
      if (__builtin_add_overflow(a, b, &result)) return std::nullopt;
      return result;
    case Formula::MULTIPLY:
      if (__builtin_mul_overflow(a, b, &result)) return std::nullopt;
      return result;
    case Formula::DIVIDE:
      if (b < 1) return std::nullopt;
      return a / b - (a % b < 0 ? 1 : 0);
    case Formula::MODULO:
      if (b < 1) return std::nullopt;
      return a % b + (a % b < 0 ? b : 0);
    case Formula::MIN:
    case Formula::SMS:
      return std::min(a, b);
    case Formula::MAX:
      return std::max(a, b);
    default:
      return a ^ b;
  }
}

// A sum is put in parentheses if it `is_factor`.
std::string Print(const proto::Program& program, const proto::Size& size, int depth,
                  bool is_factor) {
  if (size.formula() == 0) return absl::StrCat(size.constant());
  if (depth == 0) return "...";
  const Formula& formula = program.formulas(size.formula() - 1);
  const auto join = [&](const proto::Size& a, absl::string_view sign, const proto::Size& b,
                        bool factors) {
    return absl::StrCat(Print(program, a, depth - 1, factors), sign,
                        Print(program, b, depth - 1, factors));
  };
  const proto::Size &a = formula.a(), &b = formula.b();
  std::string text;
  switch (formula.op()) {
    case Formula::DIMENSION:
      text = program.dimensions(formula.dimension()).name();
      break;
    case Formula::SMS:
      text = "SMs";
      break;
    case Formula::ADD:
      text = join(a, " + ", b, false);
      break;
    case Formula::MULTIPLY:
      text = b.formula() == 0 ? join(b, "*", a, true) : join(a, "*", b, true);
      break;
    case Formula::DIVIDE:
    case Formula::MODULO:
      text = join(a, formula.op() == Formula::DIVIDE ? "/" : "%", b, true);
      break;
    default:
      text = absl::StrCat(formula.op() == Formula::MIN   ? "min("
                          : formula.op() == Formula::MAX ? "max("
                                                         : "xor(",
                          join(a, ", ", b, false), ")");
  }
  if (size.constant() > 0) absl::StrAppend(&text, " + ", size.constant());
  if (size.constant() < 0) absl::StrAppend(&text, " - ", -static_cast<uint64_t>(size.constant()));
  const bool is_atom =
      size.constant() == 0 && (formula.op() == Formula::DIMENSION || formula.op() >= Formula::MIN);
  return is_factor && !is_atom ? absl::StrCat("(", text, ")") : text;
}

}  // namespace

absl::Status CheckRange(absl::string_view what, int64_t value, int64_t least, int64_t most) {
  if (value >= least && value <= most) return absl::OkStatus();
  return BadInput(what, " is ", value, ", outside [", least, ", ", most, "]");
}

Sizes::Sizes(const proto::Program& program, std::vector<std::optional<int64_t>> dimensions,
             std::optional<int64_t> sms)
    : dimensions_(std::move(dimensions)) {
  formulas_.reserve(program.formulas_size());
  for (const Formula& formula : program.formulas()) {
    if (formula.op() == Formula::DIMENSION) {
      formulas_.push_back(dimensions_[formula.dimension()]);
      continue;
    }
    const std::optional<int64_t> a = formula.op() == Formula::SMS && sms ? sms : Find(formula.a());
    const std::optional<int64_t> b = Find(formula.b());
    formulas_.push_back(a && b ? Compute(formula.op(), *a, *b) : std::nullopt);
  }
}

std::optional<int64_t> Sizes::Find(const proto::Size& size) const {
  if (size.formula() == 0) return size.constant();
  const std::optional<int64_t> value = formulas_[size.formula() - 1];
  return value ? Compute(Formula::ADD, *value, size.constant()) : std::nullopt;
}

absl::StatusOr<int64_t> Sizes::Get(absl::string_view what, const proto::Size& size, int64_t least,
                                   int64_t most) const {
  const std::optional<int64_t> value = Find(size);
  if (!value) return BadInput(what, " overflows or divides by zero");
  RETURN_IF_ERROR(CheckRange(what, *value, least, most));
  return *value;
}

bool IsDimension(const proto::Program& program, const proto::Size& size, int dimension) {
  if (size.formula() == 0 || size.constant() != 0) return false;
  const Formula& formula = program.formulas(size.formula() - 1);
  return formula.op() == Formula::DIMENSION && formula.dimension() == dimension;
}

std::string ToString(const proto::Program& program, const proto::Size& size) {
  return Print(program, size, /*depth=*/6, /*is_factor=*/false);
}

}  // namespace cinn_like
