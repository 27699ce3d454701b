// ONNX ops that hold graphs: If, Loop and Scan.
#include <algorithm>
#include <array>
#include <utility>

#include "hlir/control_flow.h"
#include "hlir/index_ops.h"
#include "hlir/readers/onnx/ops.h"
#include "hlir/size_requirements.h"

namespace cinn_like {
namespace {

// A condition as 0 or 1, if it follows from constants and open dimensions.
std::optional<Expr> TruthOf(OnnxCall& call, Value condition) {
  const Value number = Cast(Reshape(condition, {}), kI64);
  if (call.failed()) return std::nullopt;
  const absl::StatusOr<Shape> truth = call.context().known.ExtentsOf(number.id());
  return truth.ok() ? std::optional(truth->front()) : std::nullopt;
}

bool HasSequence(OnnxCall& call, const Values& values) {
  return std::ranges::any_of(values, [&](Value x) { return call.context().SequenceOf(x); });
}

// What a branch or a trip gives while the model runs.
Values OnlyTensors(OnnxCall& call, Values values) {
  if (!HasSequence(call, values)) return values;
  return call.Fail("it gives a sequence whose length is not known when the model is compiled");
}

// If --------------------------------------------------------------------------------------------

// A branch that does not fit the sizes is often one that these sizes never take.
Values BuildBranch(OnnxCall& call, const OnnxGraph& graph, std::vector<int>& ranks) {
  OnnxContext& context = call.context();
  const Values results = context.build(graph, {});
  if (call.failed() && !context.wanted_input && CheckWork(context).ok()) {
    const std::string warning = absl::StrCat(call.node().Place(), ": a run fails if it comes to ",
                                             call.builder().status().message());
    if (std::ranges::count(context.warnings, warning) == 0) context.warnings.push_back(warning);
    context.doubtful_guesses = context.guesses.size();
    FailWhenRun(call.builder());
  }
  for (Value result : results) ranks.push_back(result.rank());
  return OnlyTensors(call, results);
}

Values BuildIf(OnnxCall& call) {
  OnnxContext& context = call.context();
  const std::array graphs = {&call.Subgraph("else_branch"), &call.Subgraph("then_branch")};
  const std::optional<Expr> truth = TruthOf(call, call.Input(0));
  if (call.failed()) return {};
  if (truth && truth->is_constant()) return context.build(*graphs[truth != 0], {});
  const Attempt attempt(call.builder());
  std::array<std::vector<int>, 2> ranks;
  const Values results = Branch(
      call.Input(0), [&] { return BuildBranch(call, *graphs[1], ranks[1]); },
      [&] { return BuildBranch(call, *graphs[0], ranks[0]); });
  if (!truth || ranks[0].size() != ranks[1].size() || ranks[0] == ranks[1]) return results;
  // PyTorch writes this for a squeeze of an open axis. A program has one rank for each value, so
  // it is for the sizes at which what follows fits, and tries the typical ones first.
  attempt.Undo();
  const bool holds = (truth->hint() != 0) != context.inputs.second_guesses.contains(&call.node());
  context.guesses.push_back(&call.node());
  RequireEqual(call.builder(), *truth, holds ? 1 : 0);
  return context.build(*graphs[holds], {});
}

// Loop ------------------------------------------------------------------------------------------

class OnnxLoop {
 public:
  explicit OnnxLoop(OnnxCall& call) : call_(call), body_(call.Subgraph("body")) {
    start_.carried = OnlyTensors(call, {call.OptionalInput(1).value_or(b_.Constant(kBool, 1))});
    for (int i = 2; i < call.input_count(); ++i) start_.carried.push_back(call.Input(i));
    if (call.OptionalInput(0)) start_.trips = call.Extent(0, Sign::kSaturating);
    // A loop that only its condition ends is often given the greatest int64.
    if (start_.trips && ProvablyLess(kMaxElements, *start_.trips)) start_.trips.reset();
    if (body_.outputs.size() < start_.carried.size())
      call.Fail("its body has ", body_.outputs.size(), " outputs, but carries ",
                start_.carried.size());
  }

  Values Build() {
    if (call_.failed()) return {};
    if (!HasSequence(call_, start_.carried)) return OfTensors();
    const Attempt attempt(b_);
    const Values results = Unrolled();
    if (!has_open_length_) return results;
    attempt.Undo();
    return Appending();
  }

 private:
  Values OfTensors() {
    if (start_.trips && TruthOf(call_, start_.carried[0]) == 1) {
      const Attempt attempt(b_);
      const Values results = Counted();
      if (!may_end_early_) return results;
      attempt.Undo();
    }
    start_.has_condition = true;
    return WithoutCondition(Loop(b_, start_, [&](Value trip, const Values& carried) {
      return OnlyTensors(call_, Trip(trip, carried));
    }));
  }

  // Where each trip appends one item to each sequence, those items are stacked as any others are.
  Values Appending() {
    const Values given = std::exchange(start_.carried, {});
    for (int i = 0; i < given.size(); ++i) {
      const bool is_sequence = call_.context().SequenceOf(given[i]) != nullptr;
      is_sequence ? appended_.push_back(i) : start_.carried.push_back(given[i]);
    }
    Values results = OfTensors();
    if (call_.failed()) return {};
    const Values stacks(results.end() - std::ssize(appended_), results.end());
    results.erase(results.end() - std::ssize(stacks), results.end());
    for (size_t i = 0; i < stacks.size(); ++i) {
      const OnnxSequence before = *call_.context().SequenceOf(given[appended_[i]]);
      const bool is_first = !before.stack && !before.carried && before.items.empty();
      const Value stack = is_first ? stacks[i] : Concat({StackOf(call_, before), stacks[i]}, 0);
      results.insert(results.begin() + std::max(appended_[i] - 1, 0),
                     call_.context().NewSequence({.stack = stack}));
    }
    return results;
  }

  static Values WithoutCondition(Values values) {
    if (!values.empty()) values.erase(values.begin());
    return values;
  }

  // Takes and gives the values without the appended sequences, and then gives their new items.
  Values Trip(Value number, Values arguments) {
    OnnxContext& context = call_.context();
    for (int place : appended_)
      arguments.insert(arguments.begin() + place, context.NewSequence({.carried = place}));
    arguments.insert(arguments.begin(), number);
    for (size_t i = 0; i < 2 && i < body_.inputs.size(); ++i) {
      const auto& declared = body_.inputs[i].shape;
      arguments[i] = Reshape(arguments[i], Shape(declared && declared->size() == 1 ? 1 : 0, 1));
    }
    Values results = context.build(body_, arguments);
    for (int i = 0; i < appended_.size() && !call_.failed(); ++i) {
      const OnnxSequence* next = context.SequenceOf(results[appended_[i] - i]);
      if (next == nullptr || next->carried != appended_[i] || next->items.size() != 1) {
        return call_.Fail(
            "unless each trip just appends one item to a sequence, the number of trips must be "
            "known when the model is compiled; if a dimension decides that, give it with --dims");
      }
      results.erase(results.begin() + appended_[i] - i);
      results.push_back(next->items[0]);
    }
    return results;
  }

  // Takes the condition to stay true, so that no trip waits for the device.
  Values Counted() {
    const LoopStart start{.trips = start_.trips, .carried = WithoutCondition(start_.carried)};
    return Loop(b_, start, [&](Value trip, Values carried) {
      carried.insert(carried.begin(), b_.Constant(kBool, 1));
      const Values results = OnlyTensors(call_, Trip(trip, carried));
      if (!call_.failed() && TruthOf(call_, results[0]) != 1) {
        may_end_early_ = true;
        return call_.Fail("its condition may change");
      }
      return WithoutCondition(results);
    });
  }

  // Each trip sees a sequence of a known length.
  Values Unrolled() {
    Values carried = start_.carried;
    std::vector<Values> stacks(body_.outputs.size() - carried.size());
    for (int64_t trip = 0; !call_.failed(); ++trip) {
      const std::optional<Expr> truth = TruthOf(call_, carried[0]);
      if (truth == 0 || (start_.trips && ProvablyAtMost(*start_.trips, trip))) break;
      if (truth != 1 || (start_.trips && !start_.trips->is_constant())) {
        has_open_length_ = true;
        return {};
      }
      const Values results = Trip(b_.Extent(trip), carried);
      if (call_.failed()) return {};
      std::copy_n(results.begin(), carried.size(), carried.begin());
      for (size_t i = 0; i < stacks.size(); ++i) stacks[i].push_back(results[carried.size() + i]);
    }
    for (const Values& stack : stacks) {
      if (stack.empty()) return call_.Fail("it makes no trip, and so has nothing to stack");
      carried.push_back(Stacked(OnlyTensors(call_, stack), 0));
    }
    return WithoutCondition(carried);
  }

  OnnxCall& call_;
  Builder& b_ = call_.builder();
  const OnnxGraph& body_;
  // The condition is carried first.
  LoopStart start_;
  // The places among the carried values of the sequences that `start_` leaves out.
  std::vector<int> appended_;
  bool may_end_early_ = false;
  bool has_open_length_ = false;
};

Values BuildLoop(OnnxCall& call) { return OnnxLoop(call).Build(); }

// Scan ------------------------------------------------------------------------------------------

// Gives `body` the carried values, and one item from the first axis of each scanned one.
Values ScanFirstAxes(OnnxCall& call, const Values& carried, Values scanned,
                     absl::FunctionRef<Values(const Values&)> body) {
  if (call.failed()) return {};
  if (scanned[0].rank() == 0) return call.Fail("it cannot scan a scalar");
  const Expr length = scanned[0].shape()[0];
  for (Value& x : scanned) {
    x = Fitted(x, 0, length);
    if (x.rank() == 0 || x.shape()[0] != length) return call.Fail("its inputs differ in length");
  }
  return Loop(call.builder(), {.trips = length, .carried = carried},
              [&](Value trip, Values arguments) {
                for (Value x : scanned) arguments.push_back(Gather(x, trip, 0));
                return OnlyTensors(call, body(arguments));
              });
}

// `inputs` are the state and then `count` tensors to scan.
Values ScanOneSequence(OnnxCall& call, const Values& inputs, int64_t count) {
  const OnnxGraph& body = call.Subgraph("body");
  const Values state(inputs.begin(), inputs.end() - count);
  const auto list = [&](absl::string_view name, size_t size) {
    Ints numbers = call.Attribute<Ints>(name).value_or(Ints(size));
    if (numbers.size() != size)
      call.Fail("'", name, "' has ", numbers.size(), " numbers, not ", size);
    numbers.resize(size);
    return numbers;
  };
  const Ints axes = list("scan_input_axes", count);
  const Ints directions = list(call.opset() < 9 ? "directions" : "scan_input_directions", count);
  Values scanned;
  for (int i = 0; i < count; ++i) {
    const Value x = MoveAxis(inputs[state.size() + i], axes[i], 0);
    scanned.push_back(directions[i] != 0 ? Reversed(x, 0) : x);
  }
  Values results = ScanFirstAxes(call, state, scanned,
                                 [&](const Values& x) { return call.context().build(body, x); });
  if (call.failed()) return {};
  const size_t stacks = results.size() - state.size();
  const Ints places = list("scan_output_axes", stacks);
  const Ints prepends = list("scan_output_directions", stacks);
  for (size_t i = 0; i < stacks; ++i) {
    Value& y = results[state.size() + i];
    y = MoveAxis(prepends[i] != 0 ? Reversed(y, 0) : y, 0, places[i]);
  }
  return results;
}

Values BuildScan(OnnxCall& call) {
  const int64_t count =
      call.Require(call.Attribute<int64_t>("num_scan_inputs"), "'num_scan_inputs'");
  // In opset 8 each input and output has a batch axis in front.
  const bool has_batch = call.opset() < 9;
  if (has_batch) call.RejectInput(0, "sequence_lens");
  Values inputs;
  for (int i = has_batch ? 1 : 0; i < call.input_count(); ++i) inputs.push_back(call.Input(i));
  if (count < 1 || count > inputs.size())
    return call.Fail("it cannot scan ", count, " of its ", inputs.size(), " inputs");
  if (!has_batch) return ScanOneSequence(call, inputs, count);
  return ScanFirstAxes(call, {}, inputs,
                       [&](const Values& x) { return ScanOneSequence(call, x, count); });
}

constexpr auto kControlOps = std::to_array<OnnxOp>({
    {"If", 1, BuildIf},
    {"Loop", OnnxOp::kAnyNumber, BuildLoop, /*takes_sequences=*/true},
    {"Scan", OnnxOp::kAnyNumber, BuildScan},
});

}  // namespace

absl::Span<const OnnxOp> OnnxControlOps() { return kControlOps; }

}  // namespace cinn_like
