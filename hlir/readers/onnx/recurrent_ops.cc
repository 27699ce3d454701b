// ONNX's recurrent layers. One matmul projects the inputs of all steps, and a loop for each
// direction does the rest.
#include <algorithm>
#include <array>
#include <deque>

#include "absl/strings/match.h"
#include "hlir/control_flow.h"
#include "hlir/readers/onnx/ops.h"
#include "hlir/readers/onnx/quantization.h"

namespace cinn_like {
namespace {

struct GateFunction {
  absl::string_view name;
  // The defaults of the numbers that it takes.
  std::optional<double> alpha, beta;
};

constexpr auto kGateFunctions = std::to_array<GateFunction>({
    {"Affine", 1, 0},
    {"Elu", 1},
    {"HardSigmoid", 0.2F, 0.5},
    {"LeakyRelu", 0.01F},
    {"Relu"},
    {"ScaledTanh", 1, 1},
    {"Sigmoid"},
    {"Softplus"},
    {"Softsign"},
    {"Tanh"},
    {"ThresholdedRelu", 1},
});

// `usual` are those of one direction.
std::vector<GateFunction> ReadGateFunctions(OnnxCall& call, const std::vector<std::string>& usual,
                                            int directions) {
  std::vector<std::string> names = usual;
  if (directions == 2) names.insert(names.end(), usual.begin(), usual.end());
  const size_t count = names.size();
  names = call.Attribute<std::vector<std::string>>("activations").value_or(names);
  if (names.size() < count) call.Fail("it has ", names.size(), " activations, not ", count);
  // The functions that take a number take the next one of its list.
  std::array<std::deque<double>, 2> lists;
  for (int i = 0; i < 2; ++i) {
    const auto given =
        call.Attribute<std::vector<double>>(i == 0 ? "activation_alpha" : "activation_beta");
    if (given) lists[i].assign(given->begin(), given->end());
  }
  std::vector<GateFunction> functions;
  for (const std::string& name : names) {
    const auto* found = std::ranges::find_if(kGateFunctions, [&](const GateFunction& f) {
      return absl::EqualsIgnoreCase(f.name, name);
    });
    if (found == kGateFunctions.end()) {
      call.Fail("the activation '", name, "' is not supported");
      break;
    }
    GateFunction& f = functions.emplace_back(*found);
    for (int i = 0; i < 2; ++i) {
      std::optional<double>& number = i == 0 ? f.alpha : f.beta;
      if (!number || lists[i].empty()) continue;
      number = lists[i].front();
      lists[i].pop_front();
    }
  }
  return functions;
}

// One direction of a layer. Its tensors are float32 or float64.
struct Direction {
  enum Weights : uint8_t { kOfInputs = 1, kOfState = 2 };

  // One of the direction's own slices of an input, if the node has that.
  std::optional<Value> Part(int input) const {
    const std::optional<Value> all = call.OptionalInput(input);
    return all ? std::optional(Widened(At(*all, 0, index))) : std::nullopt;
  }
  Value Gates(Value all, int first, int count = 1) const {
    return Slice(all, -1, hidden * first, hidden * count);
  }
  // The weights are [inputs, gates * hidden].
  Value Matrix(Weights which) const { return SwapLastAxes(*Part(which)); }
  Value Times(Value x, Weights which) const {
    if (!is_quantized) return MatMul(x, Matrix(which));
    const int scale = which == kOfInputs ? 8 : 10;
    const Values bytes = DynamicallyQuantized(x);
    const Value weights = Cast(At(call.Input(which), 0, index), kI32) -
                          Cast(At(call.Input(scale + 1), 0, index), kI32);
    const Value sums = MatMul(Cast(bytes[0], kI32) - Cast(bytes[2], kI32), weights);
    return Cast(sums, kF32) * (bytes[1] * At(call.Input(scale), 0, index));
  }
  Value Clipped(Value x) const {
    return clip ? Clamp(x, ScalarLike(x, -*clip), ScalarLike(x, *clip)) : x;
  }
  Value Activate(int which, Value x) const {
    const auto& [name, alpha, beta] = functions[which];
    if (name == "Affine") return x * *alpha + *beta;
    if (name == "ScaledTanh") return Tanh(x * *beta) * *alpha;
    OnnxAttributes attributes;
    if (alpha) attributes["alpha"] = *alpha;
    if (beta) attributes["beta"] = *beta;
    return call.Apply(name, {x}, attributes);
  }
  Value Gate(int which, Value x) const { return Activate(which, Clipped(x)); }

  OnnxCall& call;
  int index;
  Expr hidden;
  bool is_quantized;
  std::optional<double> clip;
  absl::Span<const GateFunction> functions;
  // What is added to the product with the state.
  std::optional<Value> state_bias;
};

// A kind of layer.
struct Cell {
  int gates;
  // The hidden state is the first.
  int states;
  std::vector<std::string> functions;
  // The next states, from a step's projected input and the last ones.
  Values (*step)(const Direction&, Value projected, const Values& states);
  // Whether a gate scales the state's bias, which then cannot join that of the inputs.
  bool gates_state_bias = false;
  bool is_quantized = false;
};

Values RnnStep(const Direction& d, Value projected, const Values& states) {
  return {d.Gate(0, projected + d.Times(states[0], Direction::kOfState))};
}

Values GruStep(const Direction& d, Value projected, const Values& states) {
  const Value h = states[0];
  const Value weights = d.Matrix(Direction::kOfState);
  const bool resets_after = d.call.Flag("linear_before_reset", false);
  Value product = MatMul(h, resets_after ? weights : d.Gates(weights, 0, 2));
  if (d.state_bias) product = product + *d.state_bias;
  const Value update = d.Gate(0, d.Gates(projected, 0) + d.Gates(product, 0));
  const Value reset = d.Gate(0, d.Gates(projected, 1) + d.Gates(product, 1));
  const Value kept =
      resets_after ? reset * d.Gates(product, 2) : MatMul(reset * h, d.Gates(weights, 2));
  const Value candidate = d.Gate(1, d.Gates(projected, 2) + kept);
  return {(ScalarLike(h, 1) - update) * candidate + update * h};
}

Values LstmStep(const Direction& d, Value projected, const Values& states) {
  const Value sums = projected + d.Times(states[0], Direction::kOfState);
  const std::optional<Value> peepholes = d.Part(7);
  const auto gate = [&](int which, Value cell) {
    const Value sum = d.Gates(sums, which);
    return d.Gate(0, peepholes ? sum + d.Gates(*peepholes, which) * cell : sum);
  };
  const Value input = gate(0, states[1]);
  const Value forget =
      d.call.Flag("input_forget", false) ? ScalarLike(input, 1) - input : gate(2, states[1]);
  const Value cell = forget * states[1] + input * d.Gate(1, d.Gates(sums, 3));
  return {gate(1, cell) * d.Activate(2, cell), cell};
}

class RecurrentLayer {
 public:
  RecurrentLayer(OnnxCall& call, Cell cell) : call_(call), cell_(std::move(cell)) {}

  Values Build() {
    const int way = call_.Choice("direction", {"forward", "reverse", "bidirectional"});
    const int count = way == 2 ? 2 : 1;
    const std::vector<GateFunction> functions = ReadGateFunctions(call_, cell_.functions, count);
    if (!ReadShapes(count)) return {};
    std::vector<Values> parts(1 + cell_.states);
    for (int i = 0; i < count; ++i) {
      const Values results =
          Run({call_, i, hidden_, cell_.is_quantized, call_.Attribute<double>("clip"),
               absl::MakeSpan(functions).subspan(i * cell_.functions.size())},
              /*backwards=*/way == 1 || i == 1);
      if (call_.failed()) return {};
      for (size_t j = 0; j < parts.size(); ++j) parts[j].push_back(results[j]);
    }
    Values outputs;
    for (const Values& part : parts) {
      const int axis = outputs.empty() ? 1 : 0;
      const Value y = Converted(Stacked(part, axis), call_.Input(0).dtype());
      outputs.push_back(batch_first_ ? MoveAxis(y, axis + 1, 0) : y);
    }
    return outputs;
  }

 private:
  Value TimeFirst(Value x) const { return batch_first_ ? MoveAxis(x, 0, 1) : x; }

  Value Expected(int input, Value x, const Shape& shape) const {
    x = Fitted(x, shape);
    if (x.shape() != shape)
      call_.Fail("input ", input, " is ", x.type().ToString(), ", but its shape must be ",
                 ToString(shape));
    return x;
  }

  bool ReadShapes(int directions) {
    for (int input = 0; input < 3; ++input) {
      if (!HasRank(call_, call_.Input(input), 3)) return false;
    }
    if (!IsFloat(x_.dtype())) call_.Fail("does not apply to ", Name(x_.dtype()));
    const int summed = cell_.is_quantized ? 1 : 2;
    hidden_ = call_.Input(2).shape()[summed];
    if (const std::optional<int64_t> given = call_.Attribute<int64_t>("hidden_size"))
      hidden_ = *given;
    const auto check = [&](int input, const Shape& shape) {
      if (call_.OptionalInput(input)) Expected(input, call_.Input(input), shape);
    };
    const Expr width = call_.Input(1).shape()[summed];
    for (int input : {1, 2}) {
      Shape shape = {directions, hidden_ * cell_.gates, hidden_ * cell_.gates};
      shape[summed] = input == 1 ? width : hidden_;
      check(input, shape);
    }
    check(3, {directions, hidden_ * (2 * cell_.gates)});
    check(7, {directions, hidden_ * 3});
    if (call_.failed()) return false;
    x_ = Expected(0, x_, {x_.shape()[0], x_.shape()[1], width});
    const Expr batch = call_.failed() ? 0 : x_.shape()[1];
    if (call_.OptionalInput(4))
      lengths_ = Reshape(Cast(Expected(4, call_.Input(4), {batch}), kI64), {batch, 1});
    for (int i = 0; i < cell_.states; ++i) {
      const Shape shape = {directions, batch, hidden_};
      const std::optional<Value> given = call_.OptionalInput(5 + i);
      starts_.push_back(given ? Expected(5 + i, Widened(TimeFirst(*given)), shape)
                              : Zeros(b_, {x_.dtype(), shape}));
    }
    return !call_.failed();
  }

  // The hidden states of all steps, and the last states.
  Values Run(Direction d, bool backwards) const {
    Value projected = d.Times(x_, Direction::kOfInputs);
    if (const std::optional<Value> biases = d.Part(3)) {
      const Value own = d.Gates(*biases, 0, cell_.gates),
                  other = d.Gates(*biases, cell_.gates, cell_.gates);
      projected = projected + (cell_.gates_state_bias ? own : own + other);
      if (cell_.gates_state_bias) d.state_bias = other;
    }
    const Expr length = x_.shape()[0];
    LoopStart start{.trips = length};
    for (Value all : starts_) start.carried.push_back(At(all, 0, d.index));
    Values results = Loop(b_, start, [&](Value trip, const Values& states) {
      const Value time = backwards ? b_.Extent(length - 1) - trip : trip;
      Values next = cell_.step(d, Gather(projected, time, 0), states);
      next.push_back(next[0]);
      // Beyond its length, an entry of the batch keeps its states and gives zeros.
      for (size_t i = 0; lengths_ && i < next.size(); ++i)
        next[i] = Select(Less(time, *lengths_), next[i],
                         i < states.size() ? states[i] : ScalarLike(x_, 0));
      return next;
    });
    if (call_.failed()) return {};
    std::ranges::rotate(results, results.end() - 1);
    if (backwards) results[0] = Reversed(results[0], 0);
    for (size_t i = 1; lengths_ && i < results.size(); ++i)
      results[i] = Select(Less(b_.Extent(0), *lengths_), results[i], ScalarLike(x_, 0));
    return results;
  }

  OnnxCall& call_;
  const Cell cell_;
  Builder& b_ = call_.builder();
  const bool batch_first_ = call_.Flag("layout", false);
  // [length, batch, inputs].
  Value x_ = Widened(TimeFirst(call_.Input(0)));
  Expr hidden_;
  std::optional<Value> lengths_;
  Values starts_;
};

Values BuildRnn(OnnxCall& call) { return RecurrentLayer(call, {1, 1, {"Tanh"}, RnnStep}).Build(); }

Values BuildGru(OnnxCall& call) {
  const bool resets_after = call.Flag("linear_before_reset", false);
  return RecurrentLayer(call, {3, 1, {"Sigmoid", "Tanh"}, GruStep, resets_after}).Build();
}

template <bool kQuantized>
Values BuildLstm(OnnxCall& call) {
  return RecurrentLayer(call, {4, 2, {"Sigmoid", "Tanh", "Tanh"}, LstmStep, false, kQuantized})
      .Build();
}

constexpr auto kRecurrentOps = std::to_array<OnnxOp>({
    {"GRU", 6, BuildGru},
    {"LSTM", 8, BuildLstm<false>},
    {"RNN", 6, BuildRnn},
    {"com.microsoft.DynamicQuantizeLSTM", 12, BuildLstm<true>},
});

}  // namespace

absl::Span<const OnnxOp> OnnxRecurrentOps() { return kRecurrentOps; }

}  // namespace cinn_like
