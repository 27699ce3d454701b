// Times the graph passes and fusion on large graphs of three shapes, at 10,000 and 100,000 ops.
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <ctime>
#include <string>

#include "absl/strings/str_format.h"
#include "cinn_like/compile.h"
#include "hlir/ops.h"

namespace cinn_like {
namespace {

// Transformer blocks.
void RepeatedLayers(Builder& b, int ops) {
  int weights = 0;
  const auto weight = [&](const Shape& shape) {
    return b.Input(absl::StrCat("w", weights++), kF16, shape);
  };
  Value x = b.Input("x", kF16, {512, 768});
  while (b.graph().size() < ops) {
    const Value h = LayerNorm(x, {-1}, 1e-5, weight({768}), weight({768}));
    const auto heads = [&](const std::vector<int64_t>& order) {
      return Transpose(Reshape(MatMul(h, weight({768, 768})) + weight({768}), {512, 12, 64}),
                       order);
    };
    const Value queries = heads({1, 0, 2});
    const Value scores = Softmax(MatMul(queries, heads({1, 2, 0})) * 0.125, -1);
    const Value attended =
        Reshape(Transpose(MatMul(scores, heads({1, 0, 2})), {1, 0, 2}), {512, 768});
    x = x + MatMul(attended, weight({768, 768}));
    const Value wide = Gelu(MatMul(LayerNorm(x, {-1}, 1e-5), weight({768, 3072})));
    x = x + MatMul(wide, weight({3072, 768}));
  }
  b.Output("y", x);
}

// Each value splits two ways and joins again: through maps, a transpose, or a reduction, in turn.
void StackedDiamonds(Builder& b, int ops) {
  Value x = b.Input("x", kF32, {1024, 1024});
  for (int i = 0; b.graph().size() < ops; ++i) {
    const Value side = i % 3 == 0   ? Exp(x)
                       : i % 3 == 1 ? Transpose(x, {1, 0})
                                    : ReduceMax(x, {1}, kKeepDims);
    x = Tanh(x) - side;
  }
  b.Output("y", x);
}

// One computed value that every output reads, half of them through a reduction.
void ManyUsers(Builder& b, int ops) {
  const Value shared = Exp(b.Input("x", kF32, {1024, 1024}));
  for (int i = 0; b.graph().size() < ops; ++i) {
    const Value scaled = shared * (i + 3.0);
    b.Output(absl::StrCat("y", i), i % 2 == 0 ? Tanh(scaled) : ReduceSum(scaled, {1}));
  }
}

// Each measurement has a process of its own, so that none inherits memory or interned expressions.
// Returns the processor seconds that planning took.
double Measure(absl::string_view name, void (*build)(Builder&, int), int ops, double baseline) {
  std::array<int, 2> pipe_ends = {};
  double seconds = 0;
  if (pipe(pipe_ends.data()) != 0) return 0;
  if (fork() == 0) {
    Builder b;
    build(b, ops);
    const Graph graph = b.Build().value();
    const std::clock_t start = std::clock();
    const Plan plan = PlanFusion(Optimize(graph, Numerics::kDefault), H100());
    seconds = static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC;
    rusage usage = {};
    getrusage(RUSAGE_SELF, &usage);
    absl::PrintF("| %s | %d | %d | %.2f | %s | %d |\n", name, graph.size(), plan.launches.size(),
                 seconds, baseline > 0 ? absl::StrFormat("%.1f", seconds / baseline) : "",
                 usage.ru_maxrss / 1024);
    std::fflush(stdout);
    _exit(write(pipe_ends[1], &seconds, sizeof(seconds)) == sizeof(seconds) ? 0 : 1);
  }
  close(pipe_ends[1]);
  const bool reported = read(pipe_ends[0], &seconds, sizeof(seconds)) == sizeof(seconds);
  close(pipe_ends[0]);
  wait(nullptr);
  return reported ? seconds : 0;
}

bool Run(absl::string_view name, void (*build)(Builder&, int)) {
  const double small = Measure(name, build, 10'000, 0);
  return small > 0 && Measure(name, build, 100'000, small) > 0;
}

}  // namespace
}  // namespace cinn_like

int main() {
  using cinn_like::Run;
  absl::PrintF(
      "| graph | ops | launches | seconds | times the smaller | peak MB "
      "|\n|---|--:|--:|--:|--:|--:|\n");
  std::fflush(stdout);
  const bool ran = Run("repeated layers", cinn_like::RepeatedLayers) &&
                   Run("stacked diamonds", cinn_like::StackedDiamonds) &&
                   Run("many users", cinn_like::ManyUsers);
  return ran ? 0 : 1;
}
