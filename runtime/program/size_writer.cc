#include "runtime/program/size_writer.h"

namespace cinn_like {
namespace {

using proto::Formula;

proto::Size SizeFrom(int64_t constant, int32_t formula) {
  proto::Size size;
  size.set_constant(constant);
  size.set_formula(formula);
  return size;
}

Formula::Op OpOf(Atom::Kind kind) {
  switch (kind) {
    case Atom::kProduct:
      return Formula::MULTIPLY;
    case Atom::kMod:
      return Formula::MODULO;
    case Atom::kMin:
      return Formula::MIN;
    case Atom::kMax:
      return Formula::MAX;
    case Atom::kXor:
      return Formula::XOR;
    default:
      // The invalid atom's operands are 0, so it has no value either.
      return Formula::DIVIDE;
  }
}

}  // namespace

proto::Size SizeWriter::operator()(Expr expr) {
  int32_t sum = 0;
  for (const auto& [coefficient, atom] : expr.addends()) {
    int32_t term = Write(atom);
    if (coefficient != 1)
      term = Apply(Formula::MULTIPLY, SizeFrom(0, term), SizeFrom(coefficient, 0));
    sum = sum == 0 ? term : Apply(Formula::ADD, SizeFrom(0, sum), SizeFrom(0, term));
  }
  return SizeFrom(expr.constant_part(), sum);
}

int32_t SizeWriter::Write(const Atom* atom) {
  if (const auto found = atoms_.find(atom); found != atoms_.end()) return found->second;
  if (atom->counts_sms)
    return Apply(Formula::SMS, SizeFrom(atom->hint, 0), SizeFrom(atom->range.max, 0));
  if (atom->kind == Atom::kSymbol) return atoms_[atom] = WriteDimension(*atom);
  const proto::Size a = (*this)(atom->a);
  const proto::Size b = (*this)(atom->b);
  return atoms_[atom] = Apply(OpOf(atom->kind), a, b);
}

int32_t SizeWriter::WriteDimension(const Atom& symbol) {
  program_->add_formulas()->set_dimension(program_->dimensions_size());
  proto::Dimension& dimension = *program_->add_dimensions();
  dimension.set_name(symbol.name);
  dimension.set_min(symbol.range.min);
  dimension.set_max(symbol.range.max);
  dimension.set_divisor(symbol.divisor);
  // A hint lies in the range, but need not be a multiple of the divisor.
  const int64_t below = symbol.hint - symbol.hint % symbol.divisor;
  const bool rounds_up = below < symbol.hint && below <= symbol.range.max - symbol.divisor;
  dimension.set_typical(rounds_up ? below + symbol.divisor : below);
  return program_->formulas_size();
}

int32_t SizeWriter::Apply(Formula::Op op, const proto::Size& a, const proto::Size& b) {
  int32_t& number = formulas_[{op, a.constant(), a.formula(), b.constant(), b.formula()}];
  if (number == 0) {
    Formula& formula = *program_->add_formulas();
    formula.set_op(op);
    *formula.mutable_a() = a;
    *formula.mutable_b() = b;
    number = program_->formulas_size();
  }
  return number;
}

}  // namespace cinn_like
