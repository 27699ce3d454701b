#include "tests/cinn_like/random/case.h"

#include <filesystem>

#include "absl/strings/match.h"
#include "absl/strings/strip.h"
#include "hlir/expr_sizes.h"
#include "hlir/readers/graph/graph_format.h"
#include "hlir/reference/evaluate.h"
#include "hlir/resize.h"
#include "runtime/system/files.h"
#include "runtime/tensors/tensor_files.h"

namespace cinn_like::random {
namespace {

constexpr absl::string_view kStrictLine = "# --numerics=strict\n";
// A run's file has its sizes as scalars whose names start so.
constexpr absl::string_view kSizePrefix = "size of ";

std::string PathOfRun(const std::string& stem, size_t number) {
  return absl::StrCat(stem, ".", number, ".npz");
}

}  // namespace

absl::StatusOr<Graph> AtSizesOf(const Run& run, const Graph& graph) {
  ExprRewriter fix([&](const Atom* atom, ExprRewriter& rewrite) -> std::optional<Expr> {
    if (atom->kind != Atom::kSymbol) return std::nullopt;
    // The planner has symbols of its own.
    const Expr given = ForHost(Expr::Of(atom));
    return given.atom() == atom ? run.sizes.at(atom->name) : rewrite(given);
  });
  return WithSizes(graph, std::ref(fix));
}

absl::StatusOr<NamedTensors> AnswerTo(const Run& run, const Graph& graph, Numerics numerics) {
  ASSIGN_OR_RETURN(const Graph fixed, AtSizesOf(run, graph));
  return Evaluate(fixed, run.inputs, numerics);
}

absl::Status WriteCase(const Case& saved, const std::string& stem) {
  ASSIGN_OR_RETURN(const std::string text, WriteGraph(saved.graph, GraphEncoding::kText));
  RETURN_IF_ERROR(WriteFileAtomically(
      stem + ".pbtxt", absl::StrCat(saved.numerics == Numerics::kStrict ? kStrictLine : "", text)));
  for (size_t i = 0; i < saved.runs.size(); ++i) {
    NamedTensors tensors = saved.runs[i].inputs;
    for (const auto& [name, size] : saved.runs[i].sizes) {
      tensors.push_back(
          {absl::StrCat(kSizePrefix, name), Tensor::FromScalar(Scalar::FromInt(kI64, size))});
    }
    RETURN_IF_ERROR(WriteNpz(tensors, PathOfRun(stem, i)));
  }
  std::filesystem::remove(PathOfRun(stem, saved.runs.size()));
  return absl::OkStatus();
}

absl::StatusOr<Case> ReadCase(const std::string& stem) {
  Case read;
  do {
    ASSIGN_OR_RETURN(const NamedTensors tensors, ReadTensors(PathOfRun(stem, read.runs.size())));
    Run& run = read.runs.emplace_back();
    for (const NamedTensor& named : tensors) {
      if (absl::string_view name = named.name; absl::ConsumePrefix(&name, kSizePrefix)) {
        run.sizes.emplace(name, named.tensor.Get(0).ToInt());
      } else {
        run.inputs.push_back(named);
      }
    }
  } while (std::filesystem::exists(PathOfRun(stem, read.runs.size())));
  ASSIGN_OR_RETURN(const std::string text, ReadFile(stem + ".pbtxt"));
  if (absl::StartsWith(text, kStrictLine)) read.numerics = Numerics::kStrict;
  ASSIGN_OR_RETURN(read.graph, ReadGraph(text, GraphEncoding::kText));
  return read;
}

}  // namespace cinn_like::random
