#include "runtime/sim/decoding/ptx_syntax.h"

#include <bit>
#include <utility>

namespace cinn_like::sim {

std::optional<Type> ParseType(absl::string_view name) {
  static constexpr std::pair<absl::string_view, Type> kTypes[] = {
      {"pred", kPred},
      {"b8", {Type::kBits, 1}},
      {"b16", kB16},
      {"b32", kB32},
      {"b64", kB64},
      {"u8", {Type::kUnsigned, 1}},
      {"u16", {Type::kUnsigned, 2}},
      {"u32", {Type::kUnsigned, 4}},
      {"u64", {Type::kUnsigned, 8}},
      {"s8", {Type::kSigned, 1}},
      {"s16", {Type::kSigned, 2}},
      {"s32", {Type::kSigned, 4}},
      {"s64", {Type::kSigned, 8}},
      {"f16", {Type::kFloat, 2}},
      {"f16x2", {Type::kFloat, 4, true}},
      {"bf16", {Type::kBrainFloat, 2}},
      {"bf16x2", {Type::kBrainFloat, 4, true}},
      {"f32", kFloat32},
      {"f64", kFloat64},
  };
  for (const auto& [spelling, type] : kTypes) {
    if (spelling == name) return type;
  }
  return std::nullopt;
}

uint64_t LiteralBits(const Operand& literal, Type type) {
  if (type == kPred) return literal.bits != 0 ? 1 : 0;
  if (type == kFloat32 && literal.kind == Operand::kDouble) {
    return std::bit_cast<uint32_t>(static_cast<float>(std::bit_cast<double>(literal.bits)));
  }
  if (type == kFloat64 && literal.kind == Operand::kSingle) {
    return std::bit_cast<uint64_t>(
        static_cast<double>(std::bit_cast<float>(static_cast<uint32_t>(literal.bits))));
  }
  return literal.bits;
}

}  // namespace cinn_like::sim
