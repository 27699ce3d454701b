// Times the graph passes and fusion on large graphs of three shapes, at 10,000 and 100,000 ops.
#include <glog/logging.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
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

struct Sample {
  double seconds = 0;
  int64_t launches = 0;
  int64_t peak_kilobytes = 0;
};

// In a process of its own, so that it inherits neither memory nor interned expressions.
Sample Measure(void (*build)(Builder&, int), int ops) {
  void* const page =
      mmap(nullptr, sizeof(Sample), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  PCHECK(page != MAP_FAILED);
  auto* const shared = new (page) Sample;
  if (fork() == 0) {
    Builder b;
    build(b, ops);
    const Graph graph = b.Build().value();
    const std::clock_t start = std::clock();
    const Plan plan = PlanFusion(Optimize(graph, Numerics::kDefault), *BackendFor(H100()));
    *shared = {static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC,
               std::ssize(plan.launches)};
    _exit(0);
  }
  int status = 0;
  rusage usage = {};
  CHECK(wait3(&status, 0, &usage) > 0 && status == 0) << "planning failed";
  const Sample sample{shared->seconds, shared->launches, usage.ru_maxrss};
  munmap(page, sizeof(Sample));
  return sample;
}

// The fastest of several tries, since other work on the machine only ever adds time.
void PrintRow(absl::string_view name, void (*build)(Builder&, int)) {
  Sample small{.seconds = INFINITY};
  Sample large = small;
  const auto faster = [](const Sample& a, const Sample& b) { return a.seconds < b.seconds; };
  for (int i = 0; i < 3; ++i) {
    small = std::min(small, Measure(build, 10'000), faster);
    large = std::min(large, Measure(build, 100'000), faster);
  }
  absl::PrintF("| %s | %.2f s | %.2f s | %.1f | %d MB | %d |\n", name, small.seconds, large.seconds,
               large.seconds / small.seconds, large.peak_kilobytes / 1024, large.launches);
  std::fflush(stdout);
}

}  // namespace
}  // namespace cinn_like

int main() {
  absl::PrintF("| graph | 10,000 ops | 100,000 ops | ratio | peak memory | launches |\n");
  absl::PrintF("|---|--:|--:|--:|--:|--:|\n");
  cinn_like::PrintRow("repeated layers", cinn_like::RepeatedLayers);
  cinn_like::PrintRow("stacked diamonds", cinn_like::StackedDiamonds);
  cinn_like::PrintRow("one value with many users", cinn_like::ManyUsers);
  return 0;
}
