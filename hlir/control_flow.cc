#include "hlir/control_flow.h"

#include <algorithm>
#include <utility>

#include "hlir/expr_sizes.h"
#include "hlir/ops.h"
#include "hlir/size_requirements.h"

namespace cinn_like {
namespace {

constexpr Range kExtents = {0, kMaxElements};

std::string Give(Value value) {
  Builder& b = value.builder();
  std::string name = InnerName(b.nesting().names++);
  b.Output(name, value);
  return name;
}

std::vector<std::string> Give(const Values& values) {
  std::vector<std::string> names;
  for (Value value : values) names.push_back(Give(value));
  return names;
}

Expr NewSymbol(Builder& b, Range range, int64_t hint) {
  const std::string name = absl::StrCat(b.name(), "#", b.nesting().names++);
  return Expr::Symbol(name, range, 1, std::clamp(hint, range.min, range.max));
}

// An extent of a value that only a run knows, and the size to plan for.
struct Unknown {
  int axis;
  int64_t hint;
};

// A value that a step or a block gives. Its name goes to `names`.
Value Take(Builder& b, Type type, const std::vector<Unknown>& unknowns,
           std::vector<std::string>& names, std::vector<SizeBinding>& bindings) {
  const std::string name = names.emplace_back(InnerName(b.nesting().names++));
  for (const auto& [axis, hint] : unknowns) {
    type.shape[axis] = b.nesting().symbols.emplace_back(NewSymbol(b, kExtents, hint));
    bindings.push_back({name, axis, type.shape[axis]});
  }
  return b.Add(op::Parameter{name, std::move(type)}, {});
}

Value TakeResult(Builder& b, Type type, const std::vector<Unknown>& unknowns, Step& step) {
  const Value result = Take(b, std::move(type), unknowns, step.results, step.bindings);
  step.types.push_back(result.type());
  return result;
}

void AddStep(Builder& b, Step step) {
  step.name = b.name();
  b.nesting().blocks.back().steps.push_back(std::move(step));
}

// A block that has been built.
struct Body {
  bool fails() const { return !block.steps.empty() && block.steps.back().kind == Step::kFail; }
  bool IsLocal(Expr size) const {
    return std::ranges::any_of(symbols, [&](Expr symbol) { return size.DependsOn(symbol); });
  }

  Block block;
  Values results;
  // Those that have values only within it.
  std::vector<Expr> symbols;
  std::vector<SizeRequirement> requirements;
};

Body BuildBody(Builder& b, absl::FunctionRef<Values()> build) {
  Nesting& nesting = b.nesting();
  if (nesting.blocks.size() > kDeepestNesting)
    b.Fail(BadInput("branches and loops are nested more than ", kDeepestNesting, " deep"));
  if (!b.status().ok()) return {};
  SizeRequirements* const requirements = b.requirements();
  const size_t required = requirements != nullptr ? requirements->all().size() : 0;
  const auto known = std::ssize(nesting.symbols);
  const std::string name = b.name();
  nesting.blocks.emplace_back();
  Body body{.results = build()};
  b.SetName(name);
  body.block = std::move(nesting.blocks.back());
  nesting.blocks.pop_back();
  body.block.results = Give(body.results);
  body.symbols.assign(nesting.symbols.begin() + known, nesting.symbols.end());
  nesting.symbols.resize(known);
  if (requirements != nullptr) body.requirements = requirements->TakeFrom(required);
  body.block.checks.assign(body.requirements.begin(), body.requirements.end());
  return body;
}

bool AreAlike(Value a, Value b) { return a.dtype() == b.dtype() && a.rank() == b.rank(); }

Value AsCondition(Value x) {
  if (x.dtype() == kBool) return Reshape(x, {});
  return x.builder().Fail(BadInput("its condition is ", x.type().ToString(), ", not a bool"));
}

// Builds a loop's body until it is known which extents of the carried values change.
class LoopBuilder {
 public:
  LoopBuilder(Builder& b, LoopStart start) : b_(b), start_(std::move(start)) {
    if (start_.has_condition) start_.carried[0] = AsCondition(start_.carried[0]);
    // The number of the trip is carried last.
    start_.carried.push_back(b.Extent(0));
    changing_.resize(start_.carried.size());
  }

  Values Build(absl::FunctionRef<Values(Value, const Values&)> trip) {
    Body body;
    do {
      body = BuildBody(b_, [&] { return OneTrip(trip); });
    } while (b_.status().ok() && FindChanges(body.results));
    if (!b_.status().ok()) return {};

    const auto carried = std::ssize(start_.carried);
    Step step{.kind = Step::kLoop,
              .operands = Give(start_.carried),
              .trips = start_.trips,
              .has_condition = start_.has_condition};
    Values results;
    for (int i = 0; i < carried; ++i)
      results.push_back(TakeResult(b_, start_.carried[i].type(), changing_[i], step));
    results.pop_back();
    std::optional<Expr> count;
    if (start_.trips && !start_.has_condition) count = Max(*start_.trips, 0);
    for (size_t i = carried; i < body.results.size(); ++i) {
      Type type = body.results[i].type();
      type.shape.insert(type.shape.begin(), count.value_or(0));
      std::vector<Unknown> unknowns;
      if (!count) unknowns.push_back({0, std::min(Typical(start_.trips.value_or(kTrips)), kTrips)});
      for (int axis = 1; axis < type.rank(); ++axis) {
        if (body.IsLocal(type.shape[axis])) unknowns.push_back({axis, type.shape[axis].hint()});
      }
      results.push_back(TakeResult(b_, type, unknowns, step));
      if (b_.status().ok()) count = results.back().shape()[0];
    }
    step.bodies.push_back(std::move(body.block));
    AddStep(b_, std::move(step));
    return results;
  }

 private:
  // What is typical of a loop that ends by its condition, and of a value that grows in it.
  static constexpr int64_t kTrips = 64;

  Values OneTrip(absl::FunctionRef<Values(Value, const Values&)> trip) {
    parameters_.clear();
    for (size_t i = 0; i < start_.carried.size(); ++i) {
      Block& block = b_.nesting().blocks.back();
      parameters_.push_back(
          Take(b_, start_.carried[i].type(), changing_[i], block.parameters, block.bindings));
    }
    const Value number = parameters_.back();
    Values results = trip(number, {parameters_.begin(), parameters_.end() - 1});
    const auto carried = std::ssize(parameters_) - 1;
    if (std::ssize(results) < carried) {
      return {b_.Fail(
          BadInput("its body gives ", results.size(), " values, but ", carried, " are carried"))};
    }
    if (start_.has_condition) results[0] = AsCondition(results[0]);
    results.insert(results.begin() + carried, number + 1);
    return results;
  }

  bool FindChanges(const Values& results) {
    bool found = false;
    for (size_t i = 0; i < parameters_.size(); ++i) {
      const Type before = parameters_[i].type(), after = results[i].type();
      if (!AreAlike(parameters_[i], results[i])) {
        b_.Fail(BadInput("a carried ", before.ToString(), " becomes ", after.ToString()));
        return false;
      }
      for (int axis = 0; axis < before.rank(); ++axis) {
        if (before.shape[axis] == after.shape[axis] ||
            std::ranges::count(changing_[i], axis, &Unknown::axis) > 0)
          continue;
        changing_[i].push_back({axis, std::max(after.shape[axis].hint(), kTrips)});
        found = true;
      }
    }
    return found;
  }

  Builder& b_;
  LoopStart start_;
  // For each carried value.
  std::vector<std::vector<Unknown>> changing_;
  Values parameters_;
};

}  // namespace

Shape ReadSizes(Value sizes, Range range, int64_t hint) {
  Builder& b = sizes.builder();
  const Expr count = sizes.type().elements();
  if (!count.is_constant() || count.value() > int64_t{2} * kMaxRank || IsFloat(sizes.dtype()))
    b.Fail(BadInput(sizes.type().ToString(), " is not a list of at most ", 2 * kMaxRank,
                    " integers, which a run could read as sizes"));
  if (!b.status().ok()) return {};
  if (range.min == range.max) return Shape(count.value(), range.min);
  Step step{.kind = Step::kReadSizes, .operands = {Give(Reshape(Converted(sizes, kI64), {count}))}};
  Shape symbols;
  for (int i = 0; i < count.value(); ++i) {
    symbols.push_back(b.nesting().symbols.emplace_back(NewSymbol(b, range, hint)));
    step.bindings.push_back({"", i, symbols.back()});
  }
  AddStep(b, std::move(step));
  return symbols;
}

Values Branch(Value condition, absl::FunctionRef<Values()> when_true,
              absl::FunctionRef<Values()> when_false) {
  Builder& b = condition.builder();
  Step step{.kind = Step::kBranch, .operands = {Give(AsCondition(condition))}};
  const Body first = BuildBody(b, when_true);
  const Body second = BuildBody(b, when_false);
  if (first.fails() && second.fails()) b.Fail(BadInput(first.block.steps.back().function));
  const Body& one = first.fails() ? second : first;
  const Body& other = second.fails() ? first : second;
  if (one.results.size() != other.results.size()) {
    b.Fail(BadInput("one branch gives ", one.results.size(), " values, and the other ",
                    other.results.size()));
  }
  Values results;
  for (size_t i = 0; i < one.results.size() && b.status().ok(); ++i) {
    const Type type = one.results[i].type(), rival = other.results[i].type();
    if (!AreAlike(one.results[i], other.results[i]))
      return {b.Fail(
          BadInput("one branch gives ", type.ToString(), ", and the other ", rival.ToString()))};
    std::vector<Unknown> unknowns;
    for (int axis = 0; axis < type.rank(); ++axis) {
      if (type.shape[axis] != rival.shape[axis] || one.IsLocal(type.shape[axis]))
        unknowns.push_back({axis, std::max(type.shape[axis].hint(), rival.shape[axis].hint())});
    }
    results.push_back(TakeResult(b, type, unknowns, step));
  }
  // What both need may narrow the model's inputs.
  for (const SizeRequirement& needed : one.requirements) {
    if (b.requirements() != nullptr && !one.IsLocal(needed.slack) &&
        std::ranges::count(other.requirements, needed.slack, &SizeRequirement::slack) > 0)
      b.requirements()->Add(needed);
  }
  step.bodies = {first.block, second.block};
  AddStep(b, std::move(step));
  return results;
}

void FailWhenRun(Builder& builder) {
  const std::string message(builder.status().message());
  builder.SetStatus(absl::OkStatus());
  builder.nesting().blocks.back().steps = {{.kind = Step::kFail, .function = message}};
}

Values Loop(Builder& builder, const LoopStart& start,
            absl::FunctionRef<Values(Value, const Values&)> body) {
  if (start.has_condition ? start.carried.empty() : !start.trips)
    builder.Fail(BadInput("it has neither a count nor a condition"));
  if (!builder.status().ok()) return {};
  if (start.trips != Expr(1) || start.has_condition) return LoopBuilder(builder, start).Build(body);
  Values results = body(builder.Extent(0), start.carried);
  for (size_t i = start.carried.size(); i < results.size(); ++i) {
    Shape shape = results[i].shape();
    shape.insert(shape.begin(), 1);
    results[i] = Reshape(results[i], shape);
  }
  return results;
}

Values CallFunction(Builder& builder, const std::string& function, const Values& operands,
                    const std::vector<Type>& results) {
  Step step{.kind = Step::kCall, .operands = Give(operands), .function = function};
  Values taken;
  for (const Type& type : results) taken.push_back(TakeResult(builder, type, {}, step));
  AddStep(builder, std::move(step));
  return taken;
}

Value Draw(Builder& builder) {
  Step step{.kind = Step::kDraw};
  const Value count = TakeResult(builder, {kI64, {}}, {}, step);
  AddStep(builder, std::move(step));
  return count;
}

Attempt::Attempt(Builder& builder)
    : builder_(builder),
      status_(builder.status()),
      steps_(builder.nesting().blocks.back().steps.size()),
      symbols_(builder.nesting().symbols.size()),
      requirements_(builder.requirements() != nullptr ? builder.requirements()->all().size() : 0) {}

void Attempt::Undo() const {
  builder_.SetStatus(status_);
  builder_.nesting().blocks.back().steps.resize(steps_);
  builder_.nesting().symbols.resize(symbols_);
  if (builder_.requirements() != nullptr) builder_.requirements()->TakeFrom(requirements_);
}

}  // namespace cinn_like
