// One PTX instruction while it is decoded. Its decoder takes the modifiers and operands that it
// understands and emits ops. Whatever it leaves is an error, so nothing is ignored by accident.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string>
#include <vector>

#include "absl/strings/string_view.h"
#include "runtime/sim/decoding/assembler.h"
#include "runtime/sim/decoding/ptx_syntax.h"
#include "runtime/sim/decoding/symbols.h"

namespace cinn_like::sim {

// After a failure the methods return placeholders, so a decoder need not check as it goes.
class Instruction {
 public:
  using Names = std::initializer_list<absl::string_view>;

  // `carry` is the kernel's one condition-code register.
  Instruction(const Statement& statement, Symbols& symbols, Assembler& assembler, Value carry);

  // The opcode without its modifiers.
  absl::string_view name() const { return name_; }
  Assembler& assembler() { return assembler_; }
  Symbols& symbols() { return symbols_; }
  int scope() const { return statement_.scope; }
  Value carry() const { return carry_; }

  // Whether the modifier is there, which uses it up.
  bool Take(absl::string_view modifier);
  // The position in `choices` of one that is there.
  std::optional<int> TakeOneOf(Names choices);
  // As TakeOneOf, but it is a failure if none is there.
  int Require(Names choices);
  // .rn, .rz, .rm or .rp.
  std::optional<Rounding> TakeRounding();
  // Takes the first type that is left.
  Type TakeType();
  // Leaves the last type in place.
  std::optional<Type> LastType() const;

  int operand_count() const { return static_cast<int>(statement_.operands.size()); }
  const Operand& operand(int index);
  // The members of a list or a pair; any other operand is its own only member.
  std::vector<Operand> Members(int index);

  Value Read(const Operand& operand, Type type);
  Value Read(int index, Type type) { return Read(operand(index), type); }
  // A register that is wider than `type` gets the value extended by the type's sign.
  void Write(const Operand& operand, Type type, Value value);
  void Write(int index, Type type, Value value) { Write(operand(index), type, value); }
  // A list of `count` 32-bit values, and one of registers that an op is to write in place.
  std::vector<Slot> ReadWords(int index, int count);
  std::vector<Slot> WrittenWords(int index, int count);
  int64_t Literal(int index);
  int Label(const Operand& operand);

  template <typename Signature, typename Scalar>
  Value Compute(Scalar scalar, Assembler::Arguments arguments,
                Rounding rounding = Rounding::kNearest) {
    return assembler_.Compute<Signature>(scalar, arguments, rounding);
  }
  template <typename Signature, typename Scalar>
  Value ComputeBits(Scalar scalar, Assembler::Arguments arguments) {
    return assembler_.ComputeBits<Signature>(scalar, arguments);
  }
  Value Constant(uint64_t bits) { return assembler_.Constant(bits); }

  // Records the first reason, and returns a placeholder.
  Value Fail(absl::string_view reason);
  Value FailOnType() { return Fail("unsupported type"); }
  // Why the instruction is not understood, if it is not. Call it after the decoder.
  std::optional<std::string> Failure() const;

 private:
  const Statement& statement_;
  Symbols& symbols_;
  Assembler& assembler_;
  Value carry_;
  absl::string_view name_;
  std::vector<absl::string_view> modifiers_;
  int operands_used_ = 0;
  std::optional<std::string> failure_;
};

}  // namespace cinn_like::sim
