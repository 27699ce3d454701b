#include <set>
#include <tuple>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/substitute.h"
#include "passes/cuda/dots/tensor_ops.h"
#include "passes/cuda/print/print_cuda.h"
#include "passes/kernel/source_printer.h"

namespace cinn_like::cuda {
namespace {

using kir::Opcode;

constexpr absl::string_view kHeader =
#include "passes/cuda/print/tensor_cores.inc"
    ;

// kForm has the row of kTensorOps, and below that says which half of b.
constexpr absl::string_view kMma = R"(
template <int kForm, class T, int kLanes, class Sum>
DEVICE Vector<Sum, 4> mma(Vector<T, kLanes> a, Vector<T, kLanes> b, Vector<Sum, 4> c, char (*)[kForm / 8 == $0] = 0) {
  constexpr int kHalf = kForm & 1;
  if constexpr (kArch >= 80)
    MMA("m16n8k$1.row.col.$2", $3);
  else
    $4.row.col.$2", $3);
  return c;
}
)";

std::string Mma(int row) {
  const TensorOp& op = kTensorOps[row];
  return absl::Substitute(
      kMma, row, op.depth(), absl::StrJoin({op.sum, op.left, op.right, op.sum}, "."),
      op.rounds() ? "to_tf32" : "u32",
      op.dtype == kI32 ? "MMA_IN_QUARTERS(\"m8n8k16" : "MMA_IN_HALVES(\"m16n8k8");
}

constexpr absl::string_view kWarpgroupMma = R"(
template <int kForm>
DEVICE Vector<$9, $0> warpgroup_mma(const Vector<$9, $0>& c, $1 a, Descriptor<$2> b, char (*)[kForm / 8 == ROW] = 0) {
  Vector<$9, $0> d;
  if constexpr ((kForm & 4) == 0) d = c;
  asm volatile(
      "{\n.reg .pred adds;\nsetp.ne.u32 adds, %$3, 0;\n"
      "wgmma.mma_async.sync.aligned.$4 {"$5
      "}, $6;\n}"
      :$7
      : "n"((kForm & 4) == 0 ? 1 : 0), "n"(kForm & 1), "n"(kForm >> 1 & 1), "l"(b.bits), $8
      : "memory");
  return d;
}
)";

std::string WarpgroupMma(int row, int lanes, bool left_in_registers) {
  const TensorOp& op = kTensorOps[row];
  std::string registers;
  std::string outputs;
  for (int i = 0; i < lanes; ++i) {
    const bool last = i + 1 == lanes;
    absl::StrAppend(&registers, i % 8 == 0 ? "\n      \"" : "", "%", i, last ? "" : ", ",
                    i % 8 == 7 || last ? "\"" : "");
    absl::StrAppend(&outputs, i % 4 == 0 && i > 0 ? "\n        " : " ", "\"+r\"(d.word[", i, "])",
                    last ? "" : ",");
  }
  const absl::string_view type = SourcePrinter::TypeName(op.dtype);
  const std::string form =
      absl::StrCat("m64n", 2 * lanes, "k", op.depth(), ".", op.sum, ".", op.left, ".", op.right);
  // Only floats have factors of their own, and only those of 16 bits can be transposed.
  const std::string rest =
      op.warpgroups == TensorOp::kAlongK
          ? absl::Substitute("%$0, %$1, adds$2", lanes + 4, lanes + 3,
                             IsFloat(op.dtype) ? ", 1, 1" : "")
      : left_in_registers
          ? absl::Substitute("{%$0, %$1, %$2, %$3}, %$4, adds, 1, 1, %$5", lanes + 4, lanes + 5,
                             lanes + 6, lanes + 7, lanes + 3, lanes + 2)
          : absl::Substitute("%$0, %$1, adds, 1, 1, %$2, %$3", lanes + 4, lanes + 3, lanes + 1,
                             lanes + 2);
  return absl::Substitute(absl::StrReplaceAll(kWarpgroupMma, {{"ROW", absl::StrCat(row)}}), lanes,
                          left_in_registers ? absl::StrCat("Vector<", type, ", 8>")
                                            : absl::StrCat("Descriptor<", type, ">"),
                          type, lanes, form, registers, rest, outputs,
                          left_in_registers
                              ? R"("r"(a.word[0]), "r"(a.word[1]), "r"(a.word[2]), "r"(a.word[3]))"
                              : R"("l"(a.bits))",
                          SourcePrinter::TypeName(ComputeType(op.dtype)));
}

}  // namespace

std::string TensorCorePrimitives(const kir::Kernel& kernel) {
  bool needed = false;
  std::set<int> warp_rows;
  std::set<std::tuple<int, int, bool>> shapes;
  kir::ForEachInstruction(kernel, kernel.body, [&](kir::Id id) {
    const kir::Instruction& instruction = kernel[id];
    // Every pipeline has one of these.
    needed |=
        instruction.opcode == Opcode::kWarpBarrier || instruction.opcode == Opcode::kCommitCopies;
    const auto row = static_cast<int>(instruction.immediate >> kir::kTensorOpShift);
    if (instruction.opcode == Opcode::kMma) warp_rows.insert(row);
    if (instruction.opcode == Opcode::kWarpgroupMma)
      shapes.emplace(row, instruction.lanes,
                     kernel[instruction.operands[1]].opcode != Opcode::kDescriptor);
  });
  if (!needed) return "";
  std::string text(kHeader);
  for (int row : warp_rows) text += Mma(row);
  for (const auto& [row, lanes, in_registers] : shapes)
    text += WarpgroupMma(row, lanes, in_registers);
  return text + "\n";
}

}  // namespace cinn_like::cuda
