#include "passes/codegen/print_cuda.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "passes/codegen/tensor_core_primitives.h"

namespace cinn_like {
namespace {

using absl::StrCat;
using kir::Id;
using kir::Instruction;
using kir::Opcode;

// A value with one use is written in that use's place while its text is no longer than this.
constexpr size_t kLongestInlined = 60;
constexpr size_t kLineWidth = 100;

absl::string_view TypeName(DType type) {
  constexpr std::array<absl::string_view, kAllDTypes.size()> kNames = {
      "bool", "i8", "i16", "i32", "i64", "u8", "u16", "u32", "u64", "f16", "bf16", "f32", "f64"};
  return kNames[type];
}

// Exact: a hexadecimal float has all the bits of a finite value.
std::string Literal(Scalar value) {
  const DType type = value.type();
  if (type == kBool) return value.bits() != 0 ? "true" : "false";
  if (IsSigned(type) && value.ToInt() != Range().min)
    return StrCat(TypeName(type), "(", value.ToInt(), ")");
  if (IsUnsigned(type)) return StrCat(TypeName(type), "(", value.bits(), "u)");
  const double number = value.ToDouble();
  if (!IsFloat(type) || IsNarrowFloat(type) || !std::isfinite(number)) {
    return StrCat("from_bits<", TypeName(type), ">(0x", absl::Hex(value.bits()), ")");
  }
  const bool short_decimal = std::abs(number) < 1e6 && number * 8 == std::trunc(number * 8);
  std::string text =
      short_decimal ? absl::StrFormat("%.3f", number) : absl::StrFormat("%a", number);
  if (short_decimal) text.erase(std::max(text.find_last_not_of('0'), text.find('.') + 1) + 1);
  return type == kF32 ? text + "f" : text;
}

// Whether the text needs no parentheses as an operand, and whether a spelling's operands need none.
bool IsCall(absl::string_view text) {
  if (!absl::ascii_isalnum(text.front())) return false;
  int depth = 0;
  for (char c : text) {
    depth += c == '(' ? 1 : c == ')' ? -1 : 0;
    if (depth == 0 && c == ' ') return false;
  }
  return true;
}

std::string Operand(const std::string& text) {
  return IsCall(text) ? text : StrCat("(", text, ")");
}

std::string WrapComment(absl::string_view comment) {
  std::string text;
  for (absl::string_view paragraph : absl::StrSplit(comment, '\n', absl::SkipEmpty())) {
    std::string line = "//";
    for (absl::string_view word : absl::StrSplit(paragraph, ' ')) {
      if (line.size() + word.size() >= kLineWidth)
        absl::StrAppend(&text, std::exchange(line, "//  "), "\n");
      absl::StrAppend(&line, " ", word);
    }
    absl::StrAppend(&text, line, "\n");
  }
  return text;
}

class Printer {
 public:
  explicit Printer(const kir::Kernel& kernel)
      : kernel_(kernel),
        index_type_(TypeName(kernel.index_type)),
        texts_(kernel.instructions.size()),
        uses_(kernel.instructions.size()) {}

  std::string Print() && {
    CountUses(kernel_.body);
    out_ = TensorCorePrimitives(kernel_);
    PrintHead();
    PrintBlock(kernel_.body);
    return std::move(out_) + "}\n";
  }

 private:
  // A use in another block, or as a loop's next value, counts twice: moving the value there would
  // move it past a loop's updates.
  void CountUses(const kir::Block& block) {
    absl::flat_hash_map<Id, bool> local;
    for (Id id : block) {
      const Instruction& instruction = kernel_[id];
      const bool carries = !instruction.carried.empty();
      kir::ForEachUse(instruction,
                      [&](Id used) { uses_[used] += local.contains(used) && !carries ? 1 : 2; });
      CountUses(instruction.body);
      CountUses(instruction.otherwise);
      local[id] = true;
    }
  }

  void PrintHead() {
    std::vector<std::string> parameters;
    std::vector<size_t> scratch;
    constexpr std::array kPrefixes = {"in", "in", "out", "partial", "shared"};
    absl::flat_hash_map<absl::string_view, int> counts;
    for (const kir::Buffer& buffer : kernel_.buffers) {
      const std::string& name =
          buffers_.emplace_back(StrCat(kPrefixes[buffer.space], counts[kPrefixes[buffer.space]]++));
      const absl::string_view type = TypeName(buffer.dtype);
      if (buffer.is_parameter()) {
        // With __restrict__, loads take the read-only path and may move above any wait.
        parameters.push_back(StrCat(
            buffer.is_read_only() ? "const " : "", type,
            buffer.space == kir::Buffer::kProduced || buffer.in_place ? "* " : "* __restrict__ ",
            name));
      } else {
        scratch.push_back(buffers_.size() - 1);
      }
    }
    if (kernel_.workspace_bytes != 0) parameters.emplace_back("char* workspace");
    if (kernel_.counters != 0) parameters.emplace_back("u32* counters");
    if (kernel_.reports_faults) parameters.emplace_back("u32* status");
    for (size_t i = 0; i < kernel_.tensor_maps.size(); ++i)
      parameters.push_back(StrCat("const __grid_constant__ TensorMap map", i));
    for (const kir::SizeParameter& size : kernel_.sizes) {
      parameters.push_back(StrCat("i64 given_", size.symbol.atom()->name));
      if (size.reciprocal != 0)
        parameters.push_back(StrCat("u64 inverse_", size.symbol.atom()->name));
    }
    absl::StrAppend(&out_, WrapComment(kernel_.comment),
                    "extern \"C\" __global__ void __launch_bounds__(", kernel_.threads,
                    kernel_.blocks_per_sm > 0 ? StrCat(", ", kernel_.blocks_per_sm) : "", ") ",
                    kernel_.name, "(\n    ", absl::StrJoin(parameters, ",\n    "), ") {\n");
    if (kernel_.shared_bytes > 0)
      Line("extern __shared__ __align__(", kernel_.shared_alignment, ") char shared[];");
    for (const kir::SizeParameter& size : kernel_.sizes) {
      const std::string& name = size.symbol.atom()->name;
      Line("const ", index_type_, " ", name, " = given_", name, ";");
      if (size.reciprocal != 0)
        divisors_[size.symbol] = StrCat("Divisor{", name, ", inverse_", name, "}");
    }
    for (size_t i : scratch) {
      const kir::Buffer& buffer = kernel_.buffers[i];
      const absl::string_view type = TypeName(buffer.dtype);
      Line(type, "* const ", buffers_[i], " = (", type, "*)(",
           buffer.space == kir::Buffer::kShared ? "shared" : "workspace", " + ",
           Index(buffer.offset), ");");
    }
  }

  void PrintBlock(const kir::Block& block) {
    const size_t known = atom_order_.size();
    for (Id id : block) {
      if (kir::HasEffect(kernel_[id].opcode)) {
        PrintStatement(id);
      } else {
        Define(id, Expression(kernel_[id]));
      }
    }
    for (; atom_order_.size() > known; atom_order_.pop_back()) atoms_.erase(atom_order_.back());
  }

  void Define(Id id, std::string text) {
    const Instruction& instruction = kernel_[id];
    const bool movable = instruction.opcode <= Opcode::kPack && uses_[id] == 1 &&
                         (text.size() <= kLongestInlined || instruction.opcode == Opcode::kPack);
    if (instruction.opcode == Opcode::kConstant || instruction.opcode == Opcode::kAddress ||
        movable) {
      texts_[id] = std::move(text);
      return;
    }
    texts_[id] = StrCat("v", names_++);
    Line("const ", ValueType(instruction), " ", texts_[id], " = ", text, ";");
  }

  static std::string ValueType(const Instruction& instruction) {
    const absl::string_view type = TypeName(instruction.dtype);
    if (instruction.opcode == Opcode::kDescriptor) return StrCat("Descriptor<", type, ">");
    return instruction.lanes == 1 ? std::string(type)
                                  : StrCat("Vector<", type, ", ", instruction.lanes, ">");
  }

  std::string Expression(const Instruction& instruction) {
    const auto operand = [&](int i) -> const std::string& {
      return texts_[instruction.operands[i]];
    };
    switch (instruction.opcode) {
      case Opcode::kConstant:
        return instruction.lanes == 1 ? Literal(instruction.constant)
                                      : ValueType(instruction) + "{}";
      case Opcode::kScalar:
        return ScalarExpression(instruction);
      case Opcode::kIndexValue:
        return StrCat("i64(", Index(instruction.index), ")");
      case Opcode::kNegative:
        return StrCat(Index(instruction.index.variable_part()), " < ",
                      -instruction.index.constant_part());
      case Opcode::kAddress:
        return StrCat("&", Element(instruction));
      case Opcode::kLane:
        return StrCat("lane(", operand(0), ", ", instruction.immediate, ")");
      case Opcode::kPack:
        return StrCat("pack<", TypeName(instruction.dtype), ">(", Values(instruction.operands),
                      ")");
      case Opcode::kLoad: {
        const std::string load = instruction.lanes == 1 ? Element(instruction)
                                                        : StrCat("load<", instruction.lanes, ">(&",
                                                                 Element(instruction), ")");
        if (instruction.mask == kir::kNone) return load;
        return StrCat(Operand(texts_[instruction.mask]), " ? ", load, " : ", ValueType(instruction),
                      "{}");
      }
      case Opcode::kPeerLoad:
        return StrCat("load_from_peer(&", Element(instruction), ", ", Index(instruction.second),
                      ")");
      case Opcode::kShuffle:
        return StrCat("shuffle_xor(", operand(0), ", ", instruction.immediate, ")");
      default:
        return Call(instruction);
    }
  }

  // The rest are functions of the device headers, which have the opcodes' names.
  std::string Call(const Instruction& instruction) const {
    const Opcode opcode = instruction.opcode;
    constexpr std::array kTemplates = {
        Opcode::kLoadMatrices,    Opcode::kMma,          Opcode::kSetRegisters,
        Opcode::kAsyncCopy,       Opcode::kAwaitCopies,  Opcode::kInitPhases,
        Opcode::kArriveExpecting, Opcode::kWarpgroupMma, Opcode::kAwaitMmas};
    const bool is_template =
        std::find(kTemplates.begin(), kTemplates.end(), opcode) != kTemplates.end();
    return StrCat(Name(opcode), is_template ? StrCat("<", instruction.immediate, ">(") : "(",
                  Values(instruction.operands),
                  opcode == Opcode::kTensorCopy ? StrCat(", map", instruction.immediate) : "", ")");
  }

  std::string ScalarExpression(const Instruction& instruction) const {
    const ScalarOpInfo& info = Info(instruction.map.op);
    const DType from = kernel_[instruction.operands.back()].dtype;
    const absl::string_view spelling =
        instruction.map.approximate ? info.cuda.approximate : info.Spelling(from);
    std::vector<std::pair<std::string, std::string>> holes = {
        {"$T", std::string(TypeName(instruction.dtype))}};
    for (size_t i = 0; i < instruction.operands.size(); ++i) {
      const std::string& text = texts_[instruction.operands[i]];
      holes.emplace_back(StrCat("$", i), IsCall(spelling) ? text : Operand(text));
    }
    return absl::StrReplaceAll(spelling, holes);
  }

  void PrintStatement(Id id) {
    const Instruction& instruction = kernel_[id];
    const std::string guard =
        instruction.mask == kir::kNone ? "" : StrCat("if (", texts_[instruction.mask], ") ");
    const auto define_symbol = [&](const std::string& value) {
      Line("const ", index_type_, " ", instruction.symbol.atom()->name, " = ", value, ";");
    };
    const auto on_counter = [&] {
      return StrCat(Name(instruction.opcode), "(&counters[", Index(instruction.index), "], ",
                    instruction.immediate, ")");
    };
    switch (instruction.opcode) {
      case Opcode::kThreadIndex:
        return define_symbol("threadIdx.x");
      case Opcode::kBlockIndex:
        return define_symbol("blockIdx.x");
      case Opcode::kBind:
        return define_symbol(instruction.operands.empty() ? Index(instruction.index)
                                                          : Values(instruction.operands));
      case Opcode::kStore:
        if (instruction.lanes == 1)
          return Line(guard, Element(instruction), " = ", Values(instruction.operands), ";");
        return Line(guard, "store(&", Element(instruction), ", ", Values(instruction.operands),
                    ");");
      case Opcode::kFault:
        return Line(guard, "report_fault(status, ", instruction.immediate, ");");
      case Opcode::kBarrier:
        return Line("__syncthreads();");
      case Opcode::kGridBarrier:
        return Line(on_counter(), ";");
      case Opcode::kArriveLast:
        return Define(id, on_counter());
      case Opcode::kPin:
      case Opcode::kWarpgroupMma:
        return Define(id, Call(instruction));
      case Opcode::kFor:
        return PrintLoop(instruction);
      case Opcode::kIf:
        DeclareCarried(instruction);
        Line("if (", texts_[instruction.operands[0]], ") {");
        Indented([&] {
          PrintBlock(instruction.body);
          PrintYields(instruction);
        });
        if (!instruction.otherwise.empty()) Line("} else {");
        Indented([&] { PrintBlock(instruction.otherwise); });
        return Line("}");
      default:
        return Line(guard, Call(instruction), ";");
    }
  }

  void DeclareCarried(const Instruction& owner) {
    const size_t first = owner.operands.size() - owner.carried.size();
    for (size_t i = 0; i < owner.carried.size(); ++i) {
      texts_[owner.carried[i]] = StrCat("acc", names_++);
      Line(ValueType(kernel_[owner.carried[i]]), " ", texts_[owner.carried[i]], " = ",
           texts_[owner.operands[first + i]], ";");
    }
  }

  void PrintLoop(const Instruction& loop) {
    DeclareCarried(loop);
    const std::string& counter = loop.symbol.atom()->name;
    const std::string first = Index(loop.index);
    const std::string limit = Index(loop.second);
    // The schedule has done all the unrolling that it has registers for.
    Line("#pragma unroll 1");
    Line("for (", index_type_, " ", counter, " = ", first, "; ", counter, " < ", limit, "; ",
         counter, " += ", loop.immediate, ") {");
    Indented([&] {
      PrintBlock(loop.body);
      PrintYields(loop);
    });
    Line("}");
  }

  // The updates are simultaneous, so a carried value that another takes is copied first.
  void PrintYields(const Instruction& loop) {
    std::vector<std::string> updates;
    for (size_t i = 0; i < loop.carried.size(); ++i) {
      if (loop.yields[i] == loop.carried[i]) continue;
      std::string next = texts_[loop.yields[i]];
      if (const Instruction& yielded = kernel_[loop.yields[i]];
          yielded.opcode == Opcode::kCarried) {
        Line("const ", ValueType(yielded), " v", names_, " = ", next, ";");
        next = StrCat("v", names_++);
      }
      updates.push_back(StrCat(texts_[loop.carried[i]], " = ", next, ";"));
    }
    for (const std::string& update : updates) Line(update);
  }

  std::string Values(absl::Span<const Id> ids) const {
    return absl::StrJoin(ids, ", ", [&](std::string* out, Id id) { *out += texts_[id]; });
  }

  std::string Element(const Instruction& access) {
    return StrCat(buffers_[access.buffer], "[", Index(access.index), "]");
  }

  std::string Index(Expr expr) {
    std::vector<Addend> addends(expr.addends().begin(), expr.addends().end());
    std::stable_sort(addends.begin(), addends.end(),
                     [](Addend a, Addend b) { return a.coefficient > b.coefficient; });
    std::string text;
    const auto append = [&](int64_t number, const std::string& factor) {
      absl::StrAppend(&text, text.empty() ? (number < 0 ? "-" : "") : (number < 0 ? " - " : " + "),
                      factor);
      if (factor.empty() || std::abs(number) != 1)
        absl::StrAppend(&text, factor.empty() ? "" : " * ", std::abs(number));
    };
    for (const auto& [coefficient, atom] : addends) append(coefficient, AtomName(atom));
    if (text.empty() || expr.constant_part() != 0) append(expr.constant_part(), "");
    return text;
  }

  // Each atom is computed once, where it is first needed, so that nested ones stay linear in size.
  std::string AtomName(const Atom* atom) {
    if (atom->kind == Atom::kSymbol) return atom->name;
    if (const auto found = atoms_.find(atom); found != atoms_.end()) return found->second;
    const std::string value = AtomExpression(*atom);
    atom_order_.push_back(atom);
    const std::string& name = atoms_[atom] = StrCat("n", names_++);
    Line("const ", index_type_, " ", name, " = ", value, ";");
    return name;
  }

  std::string AtomExpression(const Atom& atom) {
    const std::string a = Index(atom.a);
    const std::string b = Index(atom.b);
    if (atom.kind == Atom::kProduct) return StrCat(a, " * ", b);
    if (atom.kind == Atom::kXor) return StrCat(Operand(a), " ^ ", Operand(b));
    if (atom.kind == Atom::kMin || atom.kind == Atom::kMax) {
      return StrCat(atom.kind == Atom::kMin ? "minimum<" : "maximum<", index_type_, ">(", a, ", ",
                    b, ")");
    }
    const bool divides = atom.kind == Atom::kDiv;
    if (const uint64_t radix = atom.b.constant_part();
        atom.b.is_constant() && std::has_single_bit(radix)) {
      return divides ? StrCat(Operand(a), " >> ", std::countr_zero(radix))
                     : StrCat(Operand(a), " & ", radix - 1);
    }
    return StrCat(atom.a.range().min < 0 ? "floor_" : "", divides ? "quotient(" : "residue(", a,
                  ", ", divisors_.contains(atom.b) ? divisors_[atom.b] : b, ")");
  }

  template <typename... Parts>
  void Line(const Parts&... parts) {
    absl::StrAppend(&out_, indent_, parts..., "\n");
  }

  template <typename Body>
  void Indented(const Body& body) {
    indent_ += "  ";
    body();
    indent_.resize(indent_.size() - 2);
  }

  const kir::Kernel& kernel_;
  const absl::string_view index_type_;
  std::vector<std::string> buffers_;
  // By value: its name, or its whole expression.
  std::vector<std::string> texts_;
  std::vector<int> uses_;
  absl::flat_hash_map<const Atom*, std::string> atoms_;
  std::vector<const Atom*> atom_order_;
  // The sizes that come with a reciprocal.
  absl::flat_hash_map<Expr, std::string> divisors_;
  int names_ = 0;
  std::string indent_ = "  ";
  std::string out_;
};

}  // namespace

std::string PrintCuda(const kir::Kernel& kernel) { return Printer(kernel).Print(); }

absl::string_view DevicePrelude() {
  return
#include "passes/codegen/device.inc"
      ;
}

}  // namespace cinn_like
