// Comparisons. Two values stand in exactly one relation, so each operator is a set of relations.
#include <cmath>
#include <functional>

#include "runtime/sim/instructions/float_formats.h"
#include "runtime/sim/instructions/instruction_set.h"

namespace cinn_like::sim {
namespace {

constexpr uint32_t kLess = 1;
constexpr uint32_t kEqual = 2;
constexpr uint32_t kGreater = 4;
constexpr uint32_t kUnordered = 8;

struct Operator {
  absl::string_view name;
  uint32_t relations;
};

constexpr Operator kOperators[] = {
    {"eq", kEqual},
    {"ne", kLess | kGreater},
    {"lt", kLess},
    {"le", kLess | kEqual},
    {"gt", kGreater},
    {"ge", kGreater | kEqual},
    {"lo", kLess},
    {"ls", kLess | kEqual},
    {"hi", kGreater},
    {"hs", kGreater | kEqual},
    {"equ", kUnordered | kEqual},
    {"neu", kUnordered | kLess | kGreater},
    {"ltu", kUnordered | kLess},
    {"leu", kUnordered | kLess | kEqual},
    {"gtu", kUnordered | kGreater},
    {"geu", kUnordered | kGreater | kEqual},
    {"num", kLess | kEqual | kGreater},
    {"nan", kUnordered},
};

constexpr auto kRelated = [](auto a, auto b, uint32_t relations) {
  const uint32_t ordered = (a < b ? kLess : 0) | (a == b ? kEqual : 0) | (a > b ? kGreater : 0);
  return ((ordered == 0 ? kUnordered : ordered) & relations) != 0;
};

Value TakeRelations(Instruction& in) {
  for (const Operator& candidate : kOperators) {
    if (in.Take(candidate.name)) return in.Constant(candidate.relations);
  }
  return in.Fail("unknown comparison");
}

Value Compare(Instruction& in, Type type) {
  const Value relations = TakeRelations(in);
  Value a = in.Read(1, type);
  Value b = in.Read(2, type);
  if (type == kFloat32 && in.Take("ftz")) {
    a = FlushToZero(in, a);
    b = FlushToZero(in, b);
  }
  if (type.is_float() && type.bytes == 2) {
    a = WidenToFloat32(in, type, a);
    b = WidenToFloat32(in, type, b);
    type = kFloat32;
  }
  const auto emit = [&]<typename T>(T) {
    return in.Compute<bool(T, T, uint32_t)>(kRelated, {a, b, relations});
  };
  return type.is_float() ? WithFloat(in, type, emit) : WithInteger(in, type, emit);
}

// Applies the optional .and, .or or .xor with operand 3 to each truth.
void Combine(Instruction& in, std::vector<Value>& truths) {
  // A truth table, indexed by how many of the two are true.
  constexpr uint32_t kTables[] = {0b100, 0b110, 0b010};
  const std::optional<int> combiner = in.TakeOneOf({"and", "or", "xor"});
  if (!combiner) return;
  const Value other = in.Read(3, kPred);
  for (Value& truth : truths) {
    truth = in.ComputeBits<bool(bool, bool, uint32_t)>(
        [](int a, int b, uint32_t table) { return (table >> (a + b) & 1) != 0; },
        {truth, other, in.Constant(kTables[*combiner])});
  }
}

// A second destination, as in p|q, takes the opposite comparison.
void SetPredicate(Instruction& in) {
  const std::vector<Operand> to = in.Members(0);
  std::vector<Value> truths = {Compare(in, in.TakeType())};
  if (to.size() == 2) truths.push_back(in.Compute<bool(bool)>(std::logical_not(), {truths[0]}));
  if (to.size() != truths.size()) in.Fail("expected one or two predicates");
  Combine(in, truths);
  for (size_t i = 0; i < std::min(to.size(), truths.size()); ++i) in.Write(to[i], kPred, truths[i]);
}

void Set(Instruction& in) {
  const Type to = in.TakeType();
  if (to.bytes != 4 || to.pair) in.FailOnType();
  std::vector<Value> truths = {Compare(in, in.TakeType())};
  Combine(in, truths);
  const Value yes = in.Constant(to == kFloat32 ? std::bit_cast<uint32_t>(1.0F) : ~0U);
  in.Write(0, to,
           in.Compute<uint32_t(bool, uint32_t)>(
               [](bool truth, uint32_t yes) { return truth ? yes : 0; }, {truths[0], yes}));
}

void TestClass(Instruction& in) {
  constexpr uint32_t kFinite = 1U << FP_ZERO | 1U << FP_SUBNORMAL | 1U << FP_NORMAL;
  // PTX counts zero as normal.
  constexpr uint32_t kClasses[] = {kFinite,
                                   1U << FP_INFINITE,
                                   kFinite | 1U << FP_INFINITE,
                                   1U << FP_NAN,
                                   1U << FP_NORMAL | 1U << FP_ZERO,
                                   1U << FP_SUBNORMAL};
  const Value classes = in.Constant(
      kClasses[in.Require({"finite", "infinite", "number", "notanumber", "normal", "subnormal"})]);
  const Type type = in.TakeType();
  in.Write(0, kPred, WithFloat(in, type, [&]<typename T>(T) {
             return in.Compute<bool(T, uint32_t)>(
                 [](T a, uint32_t classes) { return (classes >> std::fpclassify(a) & 1) != 0; },
                 {in.Read(1, type), classes});
           }));
}

}  // namespace

std::vector<Opcode> ComparisonOpcodes() {
  return {{"setp", SetPredicate}, {"set", Set}, {"testp", TestClass}};
}

}  // namespace cinn_like::sim
