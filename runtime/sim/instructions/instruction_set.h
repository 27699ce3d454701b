// The instructions that the simulator knows. Each family's file ends with its table; adding an
// instruction takes a decoder and a row there.
#pragma once

#include <cstdint>
#include <vector>

#include "absl/strings/string_view.h"
#include "runtime/sim/decoding/instruction.h"

namespace cinn_like::sim {

struct Opcode {
  absl::string_view name;
  void (*decode)(Instruction& instruction);
};

// A name may be in both of these two. The instruction's last type then chooses.
std::vector<Opcode> IntegerOpcodes();
std::vector<Opcode> FloatOpcodes();

std::vector<Opcode> BitOpcodes();
std::vector<Opcode> ComparisonOpcodes();
std::vector<Opcode> ConversionOpcodes();
std::vector<Opcode> MemoryOpcodes();
std::vector<Opcode> ControlOpcodes();
std::vector<Opcode> WarpOpcodes();
std::vector<Opcode> CopyOpcodes();
std::vector<Opcode> MbarrierOpcodes();
std::vector<Opcode> MatrixOpcodes();
std::vector<Opcode> WarpgroupOpcodes();

// For an instruction whose effect the simulator cannot tell from none.
inline void RunNothing(const Op& /*op*/, Warp& /*warp*/, LaneMask /*lanes*/) {}

Space TakeSpace(Instruction& instruction);
// The two words of the address in brackets at `index`, with its offset added.
std::vector<Slot> AddressWords(Instruction& instruction, int index);

// These call `emit` with a zero of the C++ type that stands for a PTX type of 16 to 64 bits.
template <typename Emit>
Value WithUnsigned(Instruction& instruction, Type type, Emit emit) {
  if (!type.is_integer() || type.bytes == 1) return instruction.FailOnType();
  if (type.bytes == 2) return emit(uint16_t{});
  return type.bytes == 4 ? emit(uint32_t{}) : emit(uint64_t{});
}

template <typename Emit>
Value WithInteger(Instruction& instruction, Type type, Emit emit) {
  if (type.kind != Type::kSigned || type.bytes == 1) return WithUnsigned(instruction, type, emit);
  if (type.bytes == 2) return emit(int16_t{});
  return type.bytes == 4 ? emit(int32_t{}) : emit(int64_t{});
}

template <typename Emit>
Value WithFloat(Instruction& instruction, Type type, Emit emit) {
  if (type == kFloat32) return emit(float{});
  return type == kFloat64 ? emit(double{}) : instruction.FailOnType();
}

// Joins values of `bytes` each, the lowest first, into words. A last word may be partly filled.
std::vector<Slot> PackWords(Instruction& instruction, const std::vector<Value>& elements,
                            int bytes);
// The element at `index` of such words, extended to a word by the sign of its type.
Value UnpackElement(Instruction& instruction, const std::vector<Slot>& words, Type type, int index);

}  // namespace cinn_like::sim
