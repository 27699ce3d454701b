#include "cinn_like/cli/check.h"

#include <algorithm>
#include <cmath>
#include <iostream>

#include "absl/strings/str_format.h"
#include "cinn_like/cli/find_fault.h"
#include "cinn_like/cli/present.h"
#include "cinn_like/cli/progress.h"
#include "cinn_like/cli/words.h"
#include "hlir/reference/evaluate.h"
#include "proto/report.pb.h"
#include "runtime/tensors/compare.h"

namespace cinn_like::cli {
namespace {

absl::StatusOr<Comparison> CompareOutput(const CheckedRun& run, const Simulator* simulator,
                                         int index) {
  const Tensor& actual = run.outputs[index].tensor;
  const ProgressLine progress("Comparing with the reference");
  if (run.flags.sample_blocks == 0 || actual.size() == 0) return run.expected.Judge(index, actual);
  ASSIGN_OR_RETURN(
      const std::vector<bool> bytes,
      simulator->DefinedBytes(run.executor->output_address(index), actual.byte_size()));
  std::vector<bool> written(actual.size());
  for (int64_t i = 0; i < actual.size(); ++i) written[i] = bytes[i * SizeOf(actual.dtype())];
  const int64_t sampled = std::count(written.begin(), written.end(), true);
  if (sampled == 0) {
    return BadInput(run.flags.model, ": the sampled blocks wrote nothing of output '",
                    run.outputs[index].name,
                    "', so it cannot be checked: raise --sample_blocks, or leave it out");
  }
  Comparison comparison = run.expected.Judge(index, actual, &written);
  absl::StrAppend(&comparison.description, ", over the ", sampled, " elements sampled");
  return comparison;
}

std::string Finding(const proto::FaultReport& fault) {
  std::string text = "\n" + Wrapped(Shown(fault.description()), 0);
  if (fault.command().empty()) return text;
  return absl::StrCat(text,
                      fault.reproduces()
                          ? "This shows it again, with only that group and its inputs:\n"
                          : "This runs only that group on its inputs, but did not show it again:\n",
                      "  ", Shown(fault.command()), "\n");
}

}  // namespace

DType PrecisionOf(const Graph& graph, const Settings& settings) {
  const bool has_tf32 = std::ranges::any_of(graph.nodes(), [](const Node& node) {
    return node.Is<op::Dot>() && node.As<op::Dot>()->tf32 && node.type.dtype == kF32;
  });
  // TF32 has the significant bits of float16.
  return settings.precision.value_or(has_tf32 ? kF16 : kF64);
}

absl::Status Check(const CheckedRun& run, const Simulator* simulator, proto::Report& report) {
  std::vector<std::string> remarks;
  for (int i = 0; i < run.outputs.size(); ++i) {
    ASSIGN_OR_RETURN(const Comparison comparison, CompareOutput(run, simulator, i));
    remarks.push_back(absl::StrCat(comparison.ok() ? "ok: " : "WRONG: ", comparison.description));
    proto::CheckReport& check = *report.add_checks();
    check.set_output(run.outputs[i].name);
    check.set_ok(comparison.ok());
    check.set_ratio(comparison.ratio);
    check.set_description(comparison.description);
  }
  std::cout << Listing(run.outputs, remarks);
  const bool matches = Verdict(report).ok();
  if (matches) std::cout << "Check passed: every output matches the reference evaluator.\n";

  const auto has_nan = [](const NamedTensor& named) { return HasNan(named.tensor); };
  const bool made_nan =
      std::ranges::any_of(run.outputs, has_nan) && std::ranges::none_of(run.inputs, has_nan);
  if (run.flags.sample_blocks > 0 || run.executor == nullptr || (matches && !made_nan))
    return absl::OkStatus();
  // The verdict stands whatever happens to the search.
  if (const absl::Status traced = FindFault(run, !matches, report); !traced.ok())
    std::cerr << "cinn_like: tracing the cause: " << ShownMessage(traced.message()) << "\n";
  if (report.has_fault()) std::cout << Finding(report.fault());
  return absl::OkStatus();
}

absl::Status Verdict(const proto::Report& report) {
  const auto wrong = std::ranges::find(report.checks(), false, &proto::CheckReport::ok);
  if (wrong == report.checks().end()) return absl::OkStatus();
  return absl::InternalError(absl::StrCat("output '", wrong->output(),
                                          "' differs from the reference ", wrong->description()));
}

absl::Status ShowQuantizationErrors(const Graph& original, const NamedTensors& inputs,
                                    const NamedTensors& outputs) {
  ASSIGN_OR_RETURN(const NamedTensors exact, Evaluate(original, inputs, Numerics::kDefault));
  std::vector<std::string> remarks;
  for (size_t i = 0; i < outputs.size(); ++i) {
    double error = 0, size = 0;
    for (int64_t at = 0; at < exact[i].tensor.size(); ++at) {
      const double wanted = exact[i].tensor.Get(at).ToDouble();
      if (!std::isfinite(wanted)) continue;
      error = std::hypot(error, outputs[i].tensor.Get(at).ToDouble() - wanted);
      size = std::hypot(size, wanted);
    }
    remarks.push_back(absl::StrFormat("%.3g%%", error == 0 ? 0 : 100 * error / size));
  }
  std::cout << "The error against the model before it was quantised, in the 2-norm:\n"
            << Listing(outputs, remarks);
  return absl::OkStatus();
}

}  // namespace cinn_like::cli
