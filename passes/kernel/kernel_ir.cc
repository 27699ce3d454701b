#include "passes/kernel/kernel_ir.h"

#include <array>

#include "absl/strings/str_join.h"

namespace cinn_like::kir {
namespace {

std::string ValueNames(absl::Span<const Id> ids) {
  return absl::StrJoin(ids, ", ", [](std::string* out, Id id) { absl::StrAppend(out, "%", id); });
}

std::string Line(const Instruction& instruction, Id id) {
  const Opcode opcode = instruction.opcode;
  const bool has_value = HasValue(opcode);
  std::string line = has_value ? absl::StrCat("%", id, " = ") : "";
  if (instruction.symbol != 0) line = absl::StrCat(instruction.symbol.ToString(), " = ");
  absl::StrAppend(&line, opcode == Opcode::kScalar ? Info(instruction.map.op).name : Name(opcode));
  if (has_value || opcode == Opcode::kStore) absl::StrAppend(&line, ".", Name(instruction.dtype));
  if (instruction.lanes > 1) absl::StrAppend(&line, "x", instruction.lanes);
  if (opcode == Opcode::kConstant)
    absl::StrAppend(&line, " 0x", absl::Hex(instruction.constant.bits()));
  if (instruction.buffer >= 0) {
    absl::StrAppend(&line, " b", instruction.buffer, "[", instruction.index.ToString(), "]");
  } else if (instruction.index != 0 || opcode == Opcode::kFor) {
    absl::StrAppend(&line, " (", instruction.index.ToString(), ")");
  }
  if (instruction.second != 0) absl::StrAppend(&line, " (", instruction.second.ToString(), ")");
  if (instruction.immediate != 0 || opcode == Opcode::kLane)
    absl::StrAppend(&line, " #", instruction.immediate);
  if (instruction.is_non_temporal) absl::StrAppend(&line, " non-temporal");
  if (!instruction.carried.empty())
    absl::StrAppend(&line, " ", ValueNames(instruction.carried), " from");
  if (!instruction.operands.empty()) absl::StrAppend(&line, " ", ValueNames(instruction.operands));
  if (instruction.mask != kNone) absl::StrAppend(&line, " if %", instruction.mask);
  return line;
}

void Print(const Kernel& kernel, const Block& block, const std::string& indent, std::string& text) {
  for (Id id : block) {
    const Instruction& instruction = kernel[id];
    absl::StrAppend(&text, indent, Line(instruction, id), "\n");
    Print(kernel, instruction.body, indent + "  ", text);
    if (!instruction.yields.empty())
      absl::StrAppend(&text, indent, "  yield ", ValueNames(instruction.yields), "\n");
    if (!instruction.otherwise.empty()) absl::StrAppend(&text, indent, "else\n");
    Print(kernel, instruction.otherwise, indent + "  ", text);
  }
}

}  // namespace

absl::string_view Name(Opcode opcode) {
  // clang-format off
  constexpr auto kNames = std::to_array<absl::string_view>({
      "constant", "scalar", "exp_below_zero", "index_value", "negative", "address", "address_bits",
      "lane", "pack", "load", "peer_load", "shuffle", "swap_halves", "biased_nibbles", "fma_of_pairs",
      "join_pairs", "zip_pairs", "fast_exp2", "uniform", "load_matrices", "mma",
      "descriptor", "shift_lanes", "swap_blocks", "thread_index", "block_index", "bind", "store",
      "fault", "barrier", "cluster_arrive", "cluster_wait", "grid_barrier", "arrive_last",
      "warp_arrive_last", "await_previous", "count_digits", "place_keys", "weighted_select",
      "warp_barrier", "set_registers", "async_copy", "commit_copies", "await_copies", "tensor_copy",
      "store_matrices", "tensor_store", "await_stores",
      "init_phases", "publish_phases", "arrive", "arrive_expecting", "arrive_after_copies",
      "await_phase", "release_to_peer", "acquire_from_peers",
      "proxy_fence", "pin", "begin_mmas", "warpgroup_mma", "commit_mmas",
      "await_mmas", "choose_buffer", "prefetch", "end_streams", "multiply_tile", "sort_keys", "for",
      "parallel", "carried", "if"});
  // clang-format on
  static_assert(kNames.size() == static_cast<size_t>(Opcode::kIf) + 1);
  return kNames[static_cast<int>(opcode)];
}

std::string ToString(const Kernel& kernel) {
  std::string text;
  Print(kernel, kernel.body, "", text);
  return text;
}

}  // namespace cinn_like::kir
