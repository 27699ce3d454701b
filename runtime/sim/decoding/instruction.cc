#include "runtime/sim/decoding/instruction.h"

#include <algorithm>
#include <functional>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "runtime/sim/instructions/special_registers.h"
#include "runtime/sim/memory/address.h"

namespace cinn_like::sim {

Instruction::Instruction(const Statement& statement, Symbols& symbols, Assembler& assembler,
                         Value carry)
    : statement_(statement),
      symbols_(symbols),
      assembler_(assembler),
      carry_(carry),
      modifiers_(absl::StrSplit(statement.opcode, '.')) {
  name_ = modifiers_.front();
  modifiers_.erase(modifiers_.begin());
  Slot guard = kNoSlot;
  if (statement.guard) {
    const std::optional<Symbol> symbol = symbols.Find(scope(), statement.guard->name);
    const bool known = symbol && symbol->kind == Symbol::kRegister;
    guard = known ? symbol->value.low : Fail("the guard is not a register").low;
  }
  assembler.StartInstruction(statement.line, guard, statement.guard && statement.guard->negated);
}

bool Instruction::Take(absl::string_view modifier) {
  const auto found = std::ranges::find(modifiers_, modifier);
  if (found == modifiers_.end()) return false;
  modifiers_.erase(found);
  return true;
}

std::optional<int> Instruction::TakeOneOf(Names choices) {
  // The first as it is written, since the order of types says whose they are.
  const auto first = std::ranges::find_first_of(modifiers_, choices);
  if (first == modifiers_.end()) return std::nullopt;
  const auto position = static_cast<int>(std::ranges::find(choices, *first) - choices.begin());
  modifiers_.erase(first);
  return position;
}

int Instruction::Require(Names choices) {
  const std::optional<int> choice = TakeOneOf(choices);
  if (!choice) Fail(absl::StrCat("it needs one of .", absl::StrJoin(choices, " .")));
  return choice.value_or(0);
}

std::optional<Rounding> Instruction::TakeRounding() {
  const std::optional<int> mode = TakeOneOf({"rn", "rz", "rm", "rp"});
  if (!mode) return std::nullopt;
  return static_cast<Rounding>(*mode);
}

Type Instruction::TakeType() {
  for (const absl::string_view modifier : modifiers_) {
    if (const std::optional<Type> type = ParseType(modifier)) {
      Take(modifier);
      return *type;
    }
  }
  FailOnType();
  return kB32;
}

std::optional<Type> Instruction::LastType() const {
  std::optional<Type> last;
  for (const absl::string_view modifier : modifiers_) {
    if (const std::optional<Type> type = ParseType(modifier)) last = type;
  }
  return last;
}

const Operand& Instruction::operand(int index) {
  static const auto* const kMissing = new Operand{.kind = Operand::kInteger};
  operands_used_ = std::max(operands_used_, index + 1);
  if (index < operand_count()) return statement_.operands[index];
  Fail("too few operands");
  return *kMissing;
}

std::vector<Operand> Instruction::Members(int index) {
  const Operand& whole = operand(index);
  if (whole.kind != Operand::kList && whole.kind != Operand::kPair) return {whole};
  return whole.elements;
}

Value Instruction::Read(const Operand& operand, Type type) {
  if (operand.kind == Operand::kInteger && type.is_float()) return Fail("expected a float literal");
  if (operand.kind == Operand::kInteger || operand.kind == Operand::kSingle ||
      operand.kind == Operand::kDouble) {
    return Constant(LiteralBits(operand, type));
  }
  if (operand.kind != Operand::kName) return Fail("expected a scalar operand");

  const std::optional<Symbol> symbol = symbols_.Find(scope(), operand.name);
  if (!symbol) {
    const Handler special = FindSpecialRegister(operand.name);
    if (special == nullptr) return Fail(absl::StrCat("unknown name ", operand.name));
    const Value value = assembler_.Temporary(4);
    assembler_.Effect(special, {}, {value.low});
    return value;
  }
  if (symbol->kind == Symbol::kKernelParameter) {
    if (symbols_.function().parameters[symbol->index].bytes != kTensorMapBytes)
      return Fail("a kernel parameter has no address, unless it is a tensor map");
    return Constant(symbol->index * kTensorMapBytes + operand.bits);
  }
  if (symbol->kind == Symbol::kRegister && symbol->bytes < type.bytes) {
    return Fail(absl::StrCat(operand.name, " is too narrow"));
  }
  if (operand.negated) return ComputeBits<bool(bool)>(std::logical_not(), {symbol->value});
  if (operand.bits == 0) return symbol->value;
  return Compute<uint64_t(uint64_t, uint64_t)>(std::plus(),
                                               {symbol->value, Constant(operand.bits)});
}

void Instruction::Write(const Operand& operand, Type type, Value value) {
  if (operand.name == "_") return;
  const std::optional<Symbol> symbol = symbols_.Find(scope(), operand.name);
  if (!symbol || symbol->kind != Symbol::kRegister || symbol->bytes < type.bytes) {
    Fail(absl::StrCat("'", operand.name, "' is not a register that can take the result"));
    return;
  }
  if (symbol->bytes == 8 && type.bytes < 8) {
    value = type.kind == Type::kSigned ? ComputeBits<int64_t(int32_t)>(std::identity(), {value})
                                       : Value{value.low};
  }
  assembler_.Assign(symbol->value, value);
}

std::vector<Slot> Instruction::ReadWords(int index, int count) {
  std::vector<Slot> words;
  for (const Operand& member : Members(index)) words.push_back(Read(member, kB32).low);
  if (words.size() != count) words.assign(count, Fail("wrong number of registers").low);
  return words;
}

std::vector<Slot> Instruction::WrittenWords(int index, int count) {
  for (const Operand& member : Members(index)) {
    const std::optional<Symbol> symbol = symbols_.Find(scope(), member.name);
    if (!symbol || symbol->kind != Symbol::kRegister || symbol->bytes != 4 || member.bits != 0)
      Fail(absl::StrCat("'", member.name, "' is not a register that can take the result"));
  }
  return ReadWords(index, count);
}

int64_t Instruction::Literal(int index) {
  if (operand(index).kind != Operand::kInteger) Fail("expected an integer literal");
  return static_cast<int64_t>(operand(index).bits);
}

int Instruction::Label(const Operand& operand) {
  const std::optional<int> label = symbols_.FindLabel(scope(), operand.name);
  if (!label) Fail(absl::StrCat("unknown label ", operand.name));
  return label.value_or(0);
}

Value Instruction::Fail(absl::string_view reason) {
  if (!failure_) failure_ = std::string(reason);
  return Constant(0);
}

std::optional<std::string> Instruction::Failure() const {
  if (failure_) return failure_;
  if (!modifiers_.empty()) return absl::StrCat("unknown modifier .", modifiers_.front());
  if (operands_used_ < operand_count()) return "too many operands";
  return std::nullopt;
}

}  // namespace cinn_like::sim
