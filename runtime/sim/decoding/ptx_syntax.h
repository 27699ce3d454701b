// A PTX module as written: declarations, scopes and statements, with no meaning given to opcodes.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/strings/string_view.h"

namespace cinn_like::sim {

enum class Space : uint8_t { kGeneric, kGlobal, kConst, kShared, kSharedCluster, kLocal, kParam };

// A fundamental type, such as .u32 or .bf16x2.
struct Type {
  enum Kind : uint8_t { kPredicate, kBits, kUnsigned, kSigned, kFloat, kBrainFloat };

  Kind kind = kBits;
  // Of the whole value, both halves of a pair included.
  int bytes = 4;
  bool pair = false;

  bool is_integer() const { return kind == kBits || kind == kUnsigned || kind == kSigned; }
  bool is_float() const { return kind == kFloat || kind == kBrainFloat; }
  bool is_narrow_float() const { return is_float() && (bytes == 2 || pair); }
  friend bool operator==(const Type&, const Type&) = default;
};

inline constexpr Type kPred{Type::kPredicate, 1};
inline constexpr Type kB16{Type::kBits, 2};
inline constexpr Type kB32{Type::kBits, 4};
inline constexpr Type kB64{Type::kBits, 8};
inline constexpr Type kFloat32{Type::kFloat, 4};
inline constexpr Type kFloat64{Type::kFloat, 8};

// `name` has no leading dot.
std::optional<Type> ParseType(absl::string_view name);

struct Operand {
  // kList is {a, b} or (a, b), and kPair is a|b. The kAddress [map, {x, y}] has three elements.
  enum Kind : uint8_t { kName, kInteger, kSingle, kDouble, kAddress, kList, kPair };

  Kind kind = kName;
  std::string name;
  // A literal's bits, or the offset that follows a name.
  uint64_t bits = 0;
  bool negated = false;
  std::vector<Operand> elements;
};

// The bits that a literal has when an instruction or initialiser of `type` reads it.
uint64_t LiteralBits(const Operand& literal, Type type);

struct Variable {
  std::string name;
  Space space = Space::kGlobal;
  // 0 for an array without a size, which is dynamic shared memory.
  int64_t bytes = 0;
  int64_t alignment = 1;
  std::vector<uint8_t> initializer;
};

// What one pair of braces declares.
struct Scope {
  struct Registers {
    Type type;
    // 0 for a single register; n for a family such as %r<n>.
    int64_t count = 0;
  };

  int parent = -1;
  std::map<std::string, Registers, std::less<>> registers;
  std::map<std::string, Variable, std::less<>> variables;
  // Each label's statement.
  std::map<std::string, int, std::less<>> labels;
  std::map<std::string, std::vector<Operand>, std::less<>> branch_tables;
};

struct Statement {
  int line = 0;
  int scope = 0;
  std::optional<Operand> guard;
  // With its modifiers, as in "ld.global.f32".
  std::string opcode;
  std::vector<Operand> operands;
};

struct Function {
  std::string name;
  bool is_entry = false;
  std::vector<Variable> results;
  std::vector<Variable> parameters;
  // Such as ".maxntid 128, 1, 1", by name without the dot.
  std::map<std::string, std::vector<int64_t>, std::less<>> directives;
  // The first is the body.
  std::vector<Scope> scopes;
  std::vector<Statement> statements;
};

struct Module {
  // 90 for ".target sm_90".
  int arch = 0;
  // As for ".target sm_90a".
  bool only_that_arch = false;
  std::map<std::string, Variable, std::less<>> variables;
  std::map<std::string, Function, std::less<>> functions;
};

}  // namespace cinn_like::sim
