#include "passes/cpu/print/print_cpp.h"

#include <set>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "passes/kernel/source_printer.h"

namespace cinn_like::cpu {
namespace {

using absl::StrCat;
using kir::Id;
using kir::Instruction;
using kir::Opcode;

// A longer loop would run out of registers if its addresses were not known.
constexpr int kMostAccessesInPattern = 24;
// The compiler may unroll a loop of so few trips.
constexpr int64_t kMostKnownTrips = 4;
// While a pattern is printed, each hole is followed by its number, in so many digits. The layout of
// the text then depends on no size.
constexpr int kHoleDigits = 4;
// Each may become an argument, and a launch has at most 4,095 of those.
constexpr size_t kMostHoles = 3000;

class Printer final : SourcePrinter {
 public:
  explicit Printer(const kir::Kernel& kernel) : SourcePrinter(kernel) {
    atoms_.emplace(kernel.lane.atom(), "l");
    NameInputs();
  }

  std::string Print() && { return Text(kernel_.comment); }

  std::optional<KernelPattern> PrintPattern() && {
    leaves_holes_ = true;
    const std::string text = Text("Launches of several sizes share this kernel.");
    if (holes_.size() > kMostHoles) return std::nullopt;
    KernelPattern pattern;
    for (size_t i = 0; i < text.size(); ++i) {
      pattern.text += text[i];
      if (text[i] != KernelPattern::kHole) continue;
      pattern.numbers.push_back(holes_[std::stoul(text.substr(i + 1, kHoleDigits))]);
      i += kHoleDigits;
    }
    return pattern;
  }

 private:
  std::string Text(absl::string_view comment) {
    absl::StrAppend(
        &out_, WrapComment(comment), "extern \"C\" void ", kernel_.name,
        "(\n    const cinn_like::KernelHost* host, const unsigned long long* arguments) {\n");
    Line("using namespace cinn_like::simd;");
    if (leaves_holes_) out_ += KernelPattern::kPreamble;
    PrintParameters();
    PrintBlock(kernel_.body);
    return StrCat(absl::StrJoin(common_parts_, ""), out_, "}\n");
  }

  // An input that is only chosen has no name, and is not counted in those of the others.
  void NameInputs() {
    std::set<int> used;
    kir::ForEachInstruction(kernel_, kernel_.body, [&](Id id) { used.insert(kernel_[id].buffer); });
    int count = 0;
    for (int i = 0; i < buffers_.size(); ++i) {
      if (kernel_.buffers[i].is_read_only())
        buffers_[i] = used.contains(i) ? StrCat("in", count++) : "";
    }
  }

  std::string Number(int64_t value) override {
    if (!leaves_holes_) return StrCat(value);
    holes_.push_back(value);
    return absl::StrFormat("%c%0*d", KernelPattern::kHole, kHoleDigits, holes_.size() - 1);
  }

  // In a pattern, no order may depend on the sizes.
  bool Precedes(Addend a, Addend b) const override {
    const auto key = [](Addend x) {
      return std::tuple(x.coefficient < 0, x.atom->kind, x.atom->name, -x.coefficient);
    };
    return leaves_holes_ ? key(a) < key(b) : SourcePrinter::Precedes(a, b);
  }

  // Once for each task or each tile, it costs nothing to divide by a number that is not known.
  std::string AtomExpression(const Atom& atom) override {
    const bool is_extreme = atom.kind == Atom::kMin || atom.kind == Atom::kMax;
    if (leaves_holes_ && is_extreme && atom.a.is_constant()) {
      Atom swapped = atom;
      std::swap(swapped.a, swapped.b);
      return SourcePrinter::AtomExpression(swapped);
    }
    const bool divides = atom.kind == Atom::kDiv || atom.kind == Atom::kMod;
    if (!leaves_holes_ || is_in_hot_loop_ || !divides || !atom.b.is_constant())
      return SourcePrinter::AtomExpression(atom);
    const std::string dividend = Index(atom.a);
    return StrCat(atom.kind == Atom::kDiv ? "floor_quotient(" : "floor_residue(", dividend, ", ",
                  Number(atom.b.value()), ")");
  }

  // For what selects the instructions: strides, masks and short loops.
  std::string Known(Expr index) {
    return index.is_constant() ? StrCat(index.value()) : Index(index);
  }

  void PrintFor(const Instruction& loop) {
    int accesses = 0;
    bool is_innermost = true;
    bool multiplies_tiles = false;
    kir::ForEachInstruction(kernel_, loop.body, [&](Id id) {
      const Opcode opcode = kernel_[id].opcode;
      accesses += opcode == Opcode::kLoad || opcode == Opcode::kStore ? 1 : 0;
      is_innermost &= opcode != Opcode::kFor;
      multiplies_tiles |= opcode == Opcode::kMultiplyTile;
    });
    const bool leaves_holes = leaves_holes_;
    leaves_holes_ &= !is_innermost || accesses <= kMostAccessesInPattern;
    const Expr trips = loop.second - loop.index;
    // Kernels that differ in this then have different patterns.
    if (leaves_holes_ && is_innermost && trips.is_constant() && trips.value() <= kMostKnownTrips)
      Line("// ", trips.value(), " trips");
    const bool was_hot = std::exchange(is_in_hot_loop_, !multiplies_tiles);
    PrintLoop(loop);
    is_in_hot_loop_ = was_hot;
    leaves_holes_ = leaves_holes;
  }

  void PrintMultiply(const Instruction& instruction) {
    const auto type_of = [&](int operand) {
      return TypeName(kernel_.buffers[kernel_[instruction.operands[operand]].buffer].dtype);
    };
    const int64_t form = instruction.immediate & ~kir::kFetchesAhead;
    common_parts_.insert(StrCat("CINN_LIKE_COMMON_PANEL(", form, ", ", type_of(0), ", ", type_of(3),
                                ", ", type_of(7), ")\n"));
    const auto argument = [&](std::string* out, Id id) {
      *out += kernel_[id].opcode == Opcode::kConstant
                  ? StrCat("i64(", Number(kernel_[id].constant.ToInt()), ")")
                  : texts_[id];
    };
    Line("multiply_tile<", instruction.immediate, ">(host, ",
         absl::StrJoin(instruction.operands, ", ", argument), ");");
  }

  void PrintParameters() {
    int count = 0;
    const auto take = [&](const std::string& type, absl::string_view name) {
      if (!name.empty())
        Line(type, " const ", name, " = (", type, ")arguments[", Number(count), "];");
      ++count;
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
        if (instruction.second == 1) return StrCat("lanes_below(", Known(-instruction.index), ")");
        if (instruction.second == -1)
          return StrCat("not_(lanes_below(", Known(instruction.index + 1), "))");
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
      return StrCat("ramp(", first, ", ", Known(instruction.second), ")");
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
    return StrCat(dense, "_strided(&", first, ", ", Known(access.second));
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
                    Number(instruction.immediate), ");");
      case Opcode::kPin:
        return Define(id, StrCat("pin(", Operands(instruction), ")"));
      case Opcode::kChooseBuffer: {
        const std::string type =
            StrCat("const ", TypeName(kernel_.buffers[instruction.buffer].dtype), "*");
        return Line(type, " const ", buffers_[instruction.buffer], " = (", type, ")arguments[",
                    Index(instruction.index), "];");
      }
      case Opcode::kPrefetch:
        return Line("prefetch(&", Element(instruction), ");");
      case Opcode::kMultiplyTile:
        return PrintMultiply(instruction);
      case Opcode::kFor:
        return PrintFor(instruction);
      case Opcode::kParallel:
        return PrintParallel(instruction);
      default:
        return Line(Name(instruction.opcode), "(", Values(instruction.operands), ");");
    }
  }

  std::set<std::string> common_parts_;
  bool leaves_holes_ = false;
  bool is_in_hot_loop_ = false;
  std::vector<int64_t> holes_;
};

}  // namespace

std::string PrintCpp(const kir::Kernel& kernel) { return Printer(kernel).Print(); }

std::optional<KernelPattern> PrintCppPattern(const kir::Kernel& kernel) {
  return Printer(kernel).PrintPattern();
}

std::string ReadCppConstants(absl::Span<const std::string> names) {
  std::string text;
  for (const std::string& name : names)
    absl::StrAppend(&text, "  const i64 ", name, " = (i64)*arguments++;\n");
  return text;
}

std::string CpuPrelude(int lanes) {
  return StrCat("#define CINN_LIKE_LANES ", lanes, "\n",
#include "passes/cpu/print/prelude.inc"
  );
}

}  // namespace cinn_like::cpu
