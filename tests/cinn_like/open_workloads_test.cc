// Each example is compiled once with all its dimensions open, planned for its full size, and run at
// small ones.
#include <bit>
#include <filesystem>
#include <fstream>
#include <regex>
#include <sstream>

#include "absl/strings/match.h"
#include "hlir/readers/graph/graph_format.h"
#include "proto/program.pb.h"
#include "tests/cinn_like/kernel_harness.h"

namespace cinn_like {
namespace {

constexpr const char* kFolder = "examples/workloads";

std::vector<std::string> WorkloadNames() {
  std::vector<std::string> names;
  for (const auto& entry : std::filesystem::directory_iterator(kFolder)) {
    if (entry.path().extension() == ".pbtxt") names.push_back(entry.path().stem());
  }
  std::sort(names.begin(), names.end());
  return names;
}

// The dimensions whose names match `open` keep their sizes only as hints.
Graph Read(const std::string& name, const std::string& open) {
  std::stringstream text;
  text << std::ifstream(absl::StrCat(kFolder, "/", name, ".pbtxt")).rdbuf();
  const std::regex size(absl::StrCat("(dim \\{ name: \"(?:", open, ")\") size:"));
  return ReadGraph(std::regex_replace(text.str(), size, "$1 hint:"), GraphEncoding::kText).value();
}

std::vector<SizesByName> SizesToTry(const proto::Program& program) {
  // Some that every vector divides, some that none does, and the least.
  const std::vector<std::vector<int64_t>> bases = {{8, 24, 16, 8}, {3, 37, 5, 7}, {1}};
  std::vector<SizesByName> all;
  for (const std::vector<int64_t>& base : bases) {
    SizesByName& sizes = all.emplace_back();
    for (const proto::Dimension& dimension : program.dimensions()) {
      const int64_t size = base[sizes.size() % base.size()];
      sizes[dimension.name()] = DivideUp(size, dimension.divisor()) * dimension.divisor();
    }
  }
  for (const proto::Dimension& dimension : program.dimensions()) {
    all.push_back(all[1]);
    all.back()[dimension.name()] = 0;
    // Around the longest row that stays on chip, where that is quick.
    const auto bound = static_cast<int64_t>(std::bit_ceil<uint64_t>(dimension.typical()));
    for (int64_t past : {int64_t{0}, dimension.divisor()}) {
      all.push_back(all[2]);
      all.back()[dimension.name()] = std::min<int64_t>(bound, 1024) + past;
    }
  }
  return all;
}

// Random indices would be out of range, and the random state of an optimiser ill conditioned.
NamedTensors TameInputs(const Graph& graph, const SizesByName& sizes) {
  NamedTensors tame;
  for (NodeId id : graph.inputs()) {
    const auto& [name, type] = *graph[id].As<op::Parameter>();
    std::vector<int64_t> shape;
    for (Expr extent : type.shape) shape.push_back(AtSizes(extent, sizes));
    if (IsInteger(type.dtype) && SizeOf(type.dtype) >= 4) {
      tame.push_back({name, RandomIntegers(type.dtype, shape, -1, 0)});
    } else if (std::regex_match(name, std::regex("lr|step|v[0-9]+"))) {
      tame.push_back({name, RandomIntegers(type.dtype, shape, 1, 3)});
    }
  }
  return tame;
}

class OpenWorkload : public ::testing::TestWithParam<std::string> {};

TEST_P(OpenWorkload, MatchesTheReferenceAtEverySize) {
  const Graph graph = Read(GetParam(), "\\w+");
  OpenProgram program(graph);
  ASSERT_TRUE(program.compiled().status.ok()) << program.compiled().status;
  for (const SizesByName& sizes : SizesToTry(*program.compiled().program)) {
    const Outcome outcome = program.RunAt(sizes, TameInputs(graph, sizes));
    const bool looks_up_nothing = absl::StrContains(outcome.status.message(), "out of range") &&
                                  std::ranges::count(sizes, 0, &SizesByName::value_type::second);
    if (looks_up_nothing) continue;
    ASSERT_THAT(outcome, MatchesReference()) << ::testing::PrintToString(sizes);
  }
}

TEST_P(OpenWorkload, OpenRowsKeepTheLaunchesOfConstantOnes) {
  const auto plan = [](const Graph& graph) {
    return PlanFusion(Optimize(graph, Numerics::kDefault), *BackendFor(H100()));
  };
  const Plan constant = plan(Read(GetParam(), "none"));
  const Plan open = plan(Read(GetParam(), "rows|batch|m|queries|length"));
  EXPECT_EQ(open.launches.size(), constant.launches.size());
}

INSTANTIATE_TEST_SUITE_P(Example, OpenWorkload, ::testing::ValuesIn(WorkloadNames()),
                         [](const auto& info) { return info.param; });

}  // namespace
}  // namespace cinn_like
