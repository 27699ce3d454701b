#include "passes/cpu/print/print_cpp.h"

#include <set>
#include <vector>

#include "absl/strings/str_join.h"
#include "passes/kernel/source_printer.h"

namespace cinn_like::cpu {
namespace {

using absl::StrCat;
using kir::Id;
using kir::Instruction;
using kir::Opcode;

class Printer final : SourcePrinter {
 public:
  explicit Printer(const kir::Kernel& kernel) : SourcePrinter(kernel) {
    atoms_.emplace(kernel.lane.atom(), "l");
  }

  std::string Print() && {
    absl::StrAppend(
        &out_, WrapComment(kernel_.comment), "extern \"C\" void ", kernel_.name,
        "(\n    const cinn_like::KernelHost* host, const unsigned long long* arguments) {\n");
    Line("using namespace cinn_like::simd;");
    PrintParameters();
    PrintBlock(kernel_.body);
    return StrCat(absl::StrJoin(common_parts_, ""), out_, "}\n");
  }

 private:
  void PrintMultiply(const Instruction& instruction) {
    const auto type_of = [&](int operand) {
      return TypeName(kernel_.buffers[kernel_[instruction.operands[operand]].buffer].dtype);
    };
    const int64_t form = instruction.immediate & ~kir::kFetchesAhead;
    common_parts_.insert(StrCat("CINN_LIKE_COMMON_PANEL(", form, ", ", type_of(0), ", ", type_of(3),
                                ", ", type_of(7), ")\n"));
    Line("multiply_tile<", instruction.immediate, ">(host, ", Values(instruction.operands), ");");
  }

  void PrintParameters() {
    int count = 0;
    const auto take = [&](const std::string& type, absl::string_view name) {
      Line(type, " const ", name, " = (", type, ")arguments[", count++, "];");
    };
    for (size_t i = 0; i < buffers_.size(); ++i) {
      const kir::Buffer& buffer = kernel_.buffers[i];
      if (buffer.is_parameter())
        take(StrCat(buffer.is_read_only() ? "const " : "", TypeName(buffer.dtype), "*"),
             buffers_[i]);
    }
    if (kernel_.workspace_bytes != 0) take("char*", "workspace");
    if (kernel_.reports_faults) take("u32*", "status");
    for (const kir::SizeParameter& size : kernel_.sizes) take("i64", size.symbol.atom()->name);
    for (int i = 0; i < buffers_.size(); ++i) {
      if (kernel_.buffers[i].space == kir::Buffer::kWorkspace)
        PrintPointer(i, kernel_.workspace_bytes == 0 ? "(char*)nullptr" : "workspace");
    }
  }

  std::string ValueType(const Instruction& instruction) const override {
    const absl::string_view type = TypeName(instruction.dtype);
    return instruction.lanes == 1 ? std::string(type) : StrCat("Vector<", type, ">");
  }

  std::string TextFor(Id id, int lanes) const override {
    return kernel_[id].lanes < lanes ? StrCat("splat(", texts_[id], ")") : texts_[id];
  }

  std::string Operands(const Instruction& instruction) const {
    return absl::StrJoin(instruction.operands, ", ",
                         [&](std::string* out, Id id) { *out += TextFor(id, instruction.lanes); });
  }

  std::string Expression(const Instruction& instruction) override {
    switch (instruction.opcode) {
      case Opcode::kConstant:
      case Opcode::kAddress:
        return SourcePrinter::Expression(instruction);
      case Opcode::kAddressBits:
        return StrCat("u64(&", Element(instruction), ")");
      case Opcode::kScalar:
        return ScalarExpression(instruction);
      case Opcode::kIndexValue:
        return IndexValue(instruction);
      case Opcode::kNegative:
        if (instruction.second == 1) return StrCat("lanes_below(", Index(-instruction.index), ")");
        if (instruction.second == -1)
          return StrCat("not_(lanes_below(", Index(instruction.index + 1), "))");
        return SourcePrinter::Expression(instruction);
      case Opcode::kLoad:
        return Load(instruction);
      case Opcode::kShuffle:
        return StrCat("shuffle_xor<", instruction.immediate, ">(", Operands(instruction), ")");
      case Opcode::kShiftLanes:
      case Opcode::kSwapBlocks:
        return StrCat(Name(instruction.opcode), "<", instruction.immediate, ">(",
                      Operands(instruction), ")");
      case Opcode::kUniform:
        return StrCat("uniform(", TextFor(instruction.operands[0], kernel_.lanes), ")");
      default:
        return StrCat(Name(instruction.opcode), "(", Operands(instruction), ")");
    }
  }

  bool ComparesData(const Instruction& condition) const {
    return condition.opcode == Opcode::kScalar && IsFloat(kernel_[condition.operands[0]].dtype);
  }

  // Each op has a function of its name in scalar_ops.h or vector_math.h.
  std::string ScalarExpression(const Instruction& instruction) const {
    using enum ScalarOp;
    const ScalarOp op = instruction.map.op;
    const std::string suffix = instruction.map.to ? StrCat("<", TypeName(instruction.dtype), ">")
                               : op == kAnd || op == kOr || op == kXor || op == kNot ? "_"
                               : instruction.map.approximate                         ? "_approx"
                                                                                     : "";
    const auto& operands = instruction.operands;
    if (op == kSelect && instruction.lanes == 1 && ComparesData(kernel_[operands[0]]))
      return StrCat("blend(", Operands(instruction), ")");
    if (op == kSelect && kernel_[operands[0]].lanes == 1) {
      return StrCat(Operand(texts_[operands[0]]), " ? ",
                    Operand(TextFor(operands[1], instruction.lanes)), " : ",
                    Operand(TextFor(operands[2], instruction.lanes)));
    }
    return StrCat(Info(op).name, suffix, "(", Operands(instruction), ")");
  }

  std::string IndexValue(const Instruction& instruction) {
    if (instruction.lanes == 1) return SourcePrinter::Expression(instruction);
    if (instruction.immediate == 0) {
      const std::string first = Index(instruction.index);
      return StrCat("ramp(", first, ", ", Index(instruction.second), ")");
    }
    const std::string name = StrCat("at", names_++);
    Line("const auto ", name, " = [&](i64 l) -> i64 {");
    Indented([&] { Scoped([&] { Line("return ", Index(instruction.index), ";"); }); });
    Line("};");
    return StrCat("each_lane(", name, ")");
  }

  // The start of a call for a vector access, up to where its value and mask would follow.
  std::string VectorAccess(const Instruction& access, absl::string_view dense,
                           absl::string_view indexed) {
    if (access.operands.size() > (access.opcode == Opcode::kStore ? 1 : 0))
      return StrCat(indexed, "(", buffers_[access.buffer], ", ", texts_[access.operands.back()]);
    const std::string first = Element(access);
    if (access.opcode == Opcode::kLoad && access.immediate != 0)
      return StrCat("load_near<0x", absl::Hex(access.immediate), "u>(&", first);
    if (access.second == 1) return StrCat(dense, "(&", first);
    return StrCat(dense, "_strided(&", first, ", ", Index(access.second));
  }

  bool HasVectorMask(const Instruction& access) const {
    return access.mask != kir::kNone && kernel_[access.mask].lanes > 1;
  }

  std::string Load(const Instruction& load) {
    if (HasVectorMask(load))
      return StrCat(VectorAccess(load, "load", "gather"), ", ", texts_[load.mask], ")");
    const std::string value =
        load.lanes == 1 ? Element(load) : VectorAccess(load, "load", "gather") + ")";
    if (load.mask == kir::kNone) return value;
    return StrCat(Operand(texts_[load.mask]), " ? ", value, " : ", ValueType(load), "{}");
  }

  void PrintStore(const Instruction& store) {
    const std::string value = TextFor(store.operands[0], store.lanes);
    const std::string guard = store.mask == kir::kNone || HasVectorMask(store)
                                  ? ""
                                  : StrCat("if (", texts_[store.mask], ") ");
    if (store.lanes == 1) return Line(guard, Element(store), " = ", value, ";");
    Line(guard, VectorAccess(store, store.is_non_temporal ? "stream" : "store", "scatter"), ", ",
         value, HasVectorMask(store) ? StrCat(", ", texts_[store.mask]) : "", ");");
  }

  void PrintBinding(const Instruction& bind) {
    const std::string& name = bind.symbol.atom()->name;
    if (bind.lanes == 1)
      return Line("const i64 ", name, " = ",
                  bind.operands.empty() ? Index(bind.index) : Values(bind.operands), ";");
    Line("const auto ", name, " = ", Values(bind.operands), ";");
    atoms_[bind.symbol.atom()] = StrCat("i64(lane(", name, ", l))");
  }

  void PrintParallel(const Instruction& loop) {
    Line("parallel_for(host, ", Index(loop.second), ", [=](i64 ", loop.symbol.atom()->name,
         ", char* scratch) {");
    std::set<int> scratch;
    kir::ForEachInstruction(kernel_, loop.body, [&](Id id) {
      const int buffer = kernel_[id].buffer;
      if (buffer >= 0 && kernel_.buffers[buffer].space == kir::Buffer::kScratch)
        scratch.insert(buffer);
    });
    Indented([&] {
      Scoped([&] {
        for (int buffer : scratch) PrintPointer(buffer, "scratch");
        PrintBlock(loop.body);
      });
    });
    Line("});");
  }

  void PrintStatement(Id id) override {
    const Instruction& instruction = kernel_[id];
    switch (instruction.opcode) {
      case Opcode::kBind:
        return PrintBinding(instruction);
      case Opcode::kStore:
        return PrintStore(instruction);
      case Opcode::kFault:
        return Line("if (any(", texts_[instruction.mask], ")) report_fault(status, ",
                    instruction.immediate, ");");
      case Opcode::kPin:
        return Define(id, StrCat("pin(", Operands(instruction), ")"));
      case Opcode::kPrefetch:
        return Line("prefetch(&", Element(instruction), ");");
      case Opcode::kMultiplyTile:
        return PrintMultiply(instruction);
      case Opcode::kFor:
        return PrintLoop(instruction);
      case Opcode::kParallel:
        return PrintParallel(instruction);
      default:
        return Line(Name(instruction.opcode), "(", Values(instruction.operands), ");");
    }
  }

  std::set<std::string> common_parts_;
};

}  // namespace

std::string PrintCpp(const kir::Kernel& kernel) { return Printer(kernel).Print(); }

std::string CpuPrelude(int lanes) {
  return StrCat("#define CINN_LIKE_LANES ", lanes, "\n",
#include "passes/cpu/print/prelude.inc"
  );
}

}  // namespace cinn_like::cpu
