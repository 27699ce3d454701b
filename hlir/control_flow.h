// Adds the steps of structure.h to a Builder. A mistake becomes the builder's error, and the lists
// that come back then may have any length.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "hlir/builder.h"
#include "hlir/structure.h"

namespace cinn_like {

using Values = std::vector<Value>;

// The blocks that a builder is within, outermost first.
struct Nesting {
  std::vector<Block> blocks = std::vector<Block>(1);
  // The symbols that steps have given values by now.
  std::vector<Expr> symbols;
  int64_t names = 0;
};

// The elements of an integer tensor of a fixed size, as open sizes. A run fails if one is outside
// `range`.
Shape ReadSizes(Value sizes, Range range, int64_t hint);

// The results of one of the two functions. Those agree in number, types and ranks.
Values Branch(Value condition, absl::FunctionRef<Values()> when_true,
              absl::FunctionRef<Values()> when_false);

// Makes the builder's error that of each run which comes to this branch, and lets building go on.
// The branch's function then returns nothing.
void FailWhenRun(Builder& builder);

struct LoopStart {
  std::optional<Expr> trips;
  // The loop also ends once the first carried value, a bool, is false.
  bool has_condition = false;
  Values carried;
};
// `body` gets the int64 number of a trip and the carried values. It returns those for the next
// trip, whose extents may differ, and then any values to be stacked. The loop returns the last of
// the former and the stacks of the latter. `body` may be called several times.
Values Loop(Builder& builder, const LoopStart& start,
            absl::FunctionRef<Values(Value, const Values&)> body);

// Calls a function that the user gives a session.
Values CallFunction(Builder& builder, const std::string& function, const Values& operands,
                    const std::vector<Type>& results);

// An int64 scalar that is never the same twice in a session, from which random numbers start.
Value Draw(Builder& builder);

// Returns the builder to the steps, requirements and status that it had. Nodes since then are dead.
class Attempt {
 public:
  explicit Attempt(Builder& builder);
  void Undo() const;

 private:
  Builder& builder_;
  const absl::Status status_;
  const size_t steps_;
  const size_t symbols_;
  const size_t requirements_;
};

}  // namespace cinn_like
