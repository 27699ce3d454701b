#include "cinn_like/cli/find_fault.h"

#include <algorithm>
#include <cmath>
#include <optional>

#include "absl/strings/str_format.h"
#include "cinn_like/cli/excerpt.h"
#include "cinn_like/cli/progress.h"
#include "cinn_like/cli/reproducer.h"
#include "cinn_like/cli/words.h"
#include "cinn_like/compile_model.h"
#include "cinn_like/report/plan_report.h"
#include "hlir/reference/evaluate.h"
#include "hlir/reference/rounding.h"
#include "passes/group/prepare.h"
#include "passes/lower.h"
#include "proto/report.pb.h"
#include "runtime/tensors/compare.h"

namespace cinn_like::cli {
namespace {

using absl::StrCat;

constexpr size_t kFaultyOpsWidth = 120;

bool AnyFloat(const Tensor& tensor, bool (*holds)(double)) {
  for (int64_t i = 0; i < tensor.size() && IsFloat(tensor.dtype()); ++i) {
    if (holds(tensor.Get(i).ToDouble())) return true;
  }
  return false;
}

// A result that passed through 16 bits on its way is no finer than those.
DType CoarsestType(const Graph& graph) {
  DType coarsest = PrecisionOf(graph, {});
  for (const Node& node : graph.nodes()) {
    if (IsComputed(node) && Tolerance(node.type.dtype) > Tolerance(coarsest))
      coarsest = node.type.dtype;
  }
  return coarsest;
}

// The first op of the excerpt whose value has a NaN, if the reference has one too.
absl::StatusOr<const Node*> FirstOpWithNan(const Excerpt& excerpt, Numerics numerics) {
  Graph probed = excerpt.graph;
  std::vector<NodeId> watched;
  for (NodeId id = 0; id < excerpt.graph.size(); ++id) {
    if (!IsComputed(probed[id]) || !IsFloat(probed[id].type.dtype)) continue;
    // As an output itself, a 16-bit value would be rounded.
    probed.AddOutput(StrCat(id), probed.Add(op::Map{ScalarOp::kIsNan}, {id}).value());
    watched.push_back(id);
  }
  ASSIGN_OR_RETURN(const NamedTensors found, Evaluate(probed, excerpt.inputs, numerics));
  for (size_t i = 0; i < watched.size(); ++i) {
    if (found[excerpt.stores.size() + i].tensor.bytes().find('\1') != absl::string_view::npos)
      return &excerpt.graph[watched[i]];
  }
  return nullptr;
}

class FaultSearch {
 public:
  FaultSearch(const CheckedRun& run, const CompileOptions& options, const PlannedGraph& planned,
              proto::Report& report)
      : run_(run), options_(options), graph_(planned.graph), plan_(planned.plan), report_(report) {
    std::vector<NodeId> stored;
    for (int step = 0; step < plan_.launches.size(); ++step) {
      for (const ScheduledGroup& part : plan_.launches[step]) {
        for (const Operand& output : part.group.outputs) {
          stored.push_back(output.node);
          writers_[output.node] = step;
        }
      }
    }
    // Strict numerics round everything by themselves.
    rounded_ = options.numerics == Numerics::kStrict
                   ? std::vector<bool>(graph_.size())
                   : RoundedNodes(graph_, stored, options.numerics);
  }

  absl::Status Run(bool mismatch) {
    const Layout& layout = run_.executor->layout();
    const bool seeks_nan = std::ranges::any_of(run_.outputs, HasNan, &NamedTensor::tensor);
    for (size_t i = 0; i < layout.launches.size() && (mismatch || !first_nan_); ++i) {
      ProgressLine progress(StrCat("Checking launch ", i + 1, " of ", layout.launches.size()));
      Suspect suspect{.step = layout.origins[i].step};
      ASSIGN_OR_RETURN(const TensorsByNode results, Replay(layout.launches[i], suspect));
      for (; suspect.part < plan_.launches[suspect.step].size(); ++suspect.part) {
        if (PartOf(suspect).follows) suspect.given.insert(results.begin(), results.end());
        if (seeks_nan && !first_nan_ && MakesNan(suspect, results)) first_nan_ = suspect;
        if (!mismatch) continue;
        ASSIGN_OR_RETURN(const Comparison worst, Judge(suspect, results));
        if (!worst.ok()) {
          return Blame("kernel", suspect,
                       StrCat("The first launch at fault is ", Label(suspect.step),
                              ". On the inputs that it got, its ", worst.description, "."));
        }
        if (worst.ratio > closest_.first) closest_ = {worst.ratio, suspect.step};
      }
    }
    if (mismatch) RETURN_IF_ERROR(LookBeyondTheKernels());
    if (report_.has_fault()) return absl::OkStatus();
    if (first_nan_) return BlameForNan(*first_nan_);
    if (!mismatch) return absl::OkStatus();
    Conclude("rounding", closest_.second,
             StrCat("No launch is at fault: each is within its allowance on the inputs that it "
                    "got, and the model magnifies their rounding.",
                    closest_.second < 0
                        ? ""
                        : absl::StrFormat(" The nearest to its allowance, at %.2g times, is %s.",
                                          closest_.first, Label(closest_.second))));
    return absl::OkStatus();
  }

 private:
  // One group, and what its launch read.
  struct Suspect {
    int step = 0;
    size_t part = 0;
    TensorsByNode given;
  };

  std::string Label(int step) const {
    return StrCat(step + 1, " (", Ops(report_, step, kFaultyOpsWidth), ")");
  }
  const ScheduledGroup& PartOf(const Suspect& suspect) const {
    return plan_.launches[suspect.step][suspect.part];
  }
  Excerpt ExcerptOf(const Suspect& suspect) const {
    return MakeExcerpt(graph_, {&PartOf(suspect), 1}, rounded_, suspect.given);
  }

  // Returns what the launch wrote. What it reads is copied first, since it may be overwritten.
  absl::StatusOr<TensorsByNode> Replay(const KernelLaunch& launch, Suspect& suspect) const {
    const std::vector<NodeId> tensors = TensorsOf(plan_.launches[suspect.step]);
    const auto download = [&](bool written, TensorsByNode& to) -> absl::Status {
      for (size_t i = 0; i < tensors.size(); ++i) {
        const Node& node = graph_[tensors[i]];
        if (launch.arguments[i].written != written || node.Is<op::Constant>()) continue;
        ASSIGN_OR_RETURN(Tensor tensor,
                         AllocateTensor(node.type.dtype, *StaticShape(node.type.shape)));
        if (tensor.size() > 0)
          RETURN_IF_ERROR(
              run_.driver.Download(tensor.data(), launch.arguments[i].bits, tensor.byte_size()));
        to.emplace(tensors[i], std::move(tensor));
      }
      return absl::OkStatus();
    };
    TensorsByNode results;
    RETURN_IF_ERROR(download(/*written=*/false, suspect.given));
    RETURN_IF_ERROR(run_.driver.Launch({&launch, 1}));
    RETURN_IF_ERROR(download(/*written=*/true, results));
    return results;
  }

  absl::StatusOr<Comparison> Judge(const Suspect& suspect, const TensorsByNode& results) const {
    const Excerpt excerpt = ExcerptOf(suspect);
    ASSIGN_OR_RETURN(ExpectedOutputs expected,
                     ExpectedOutputs::Of(excerpt.graph, excerpt.inputs, options_.numerics,
                                         CoarsestType(excerpt.graph)));
    Comparison worst;
    for (size_t i = 0; i < excerpt.stores.size(); ++i) {
      Comparison comparison = expected.Judge(i, results.at(excerpt.stores[i]));
      comparison.description =
          StrCat("result '", expected.values()[i].name, "' is wrong ", comparison.description);
      if (comparison.ratio > worst.ratio) worst = std::move(comparison);
    }
    return worst;
  }

  bool MakesNan(const Suspect& suspect, const TensorsByNode& results) const {
    const auto has_nan_in = [](const TensorsByNode& tensors) {
      return [&](const Operand& operand) {
        return tensors.contains(operand.node) && HasNan(tensors.at(operand.node));
      };
    };
    const Group& group = PartOf(suspect).group;
    return std::ranges::any_of(group.outputs, has_nan_in(results)) &&
           std::ranges::none_of(group.inputs, has_nan_in(suspect.given));
  }

  // Once every launch has been run again, and found right.
  absl::Status LookBeyondTheKernels() {
    ASSIGN_OR_RETURN(const NamedTensors again, run_.executor->DownloadOutputs());
    if (!std::ranges::equal(again, run_.outputs, {}, &NamedTensor::tensor, &NamedTensor::tensor)) {
      Conclude(
          "unsteady", -1,
          "Run one at a time, the launches are all right, and give other results than they did "
          "together. That points to a race.");
      return absl::OkStatus();
    }
    const ProgressLine progress("Checking the graph passes");
    if (run_.flags.precision) RETURN_IF_ERROR(CheckConversion(*run_.flags.precision));
    if (report_.has_fault()) return absl::OkStatus();
    absl::Status status;
    std::optional<Graph> before;
    Optimize(
        run_.graph, options_.numerics, options_.target, options_.controls,
        [&](absl::string_view pass, const Graph& graph) {
          if (report_.has_fault() || !status.ok() || (before && StructurallyEqual(*before, graph)))
            return;
          before = graph;
          status = CheckPass(pass, graph);
        });
    return status;
  }

  // The first output that the reference evaluator gets wrong from `graph`, and how. Else empty.
  absl::StatusOr<std::string> FirstDifference(const Graph& graph) const {
    ASSIGN_OR_RETURN(const NamedTensors outputs, Evaluate(graph, run_.inputs, options_.numerics));
    for (size_t i = 0; i < outputs.size(); ++i) {
      const Comparison comparison = run_.expected.Judge(i, outputs[i].tensor);
      if (!comparison.ok()) return StrCat("'", outputs[i].name, "', ", comparison.description);
    }
    return "";
  }

  absl::Status CheckConversion(DType type) {
    ASSIGN_OR_RETURN(const std::optional<NodeId> overflow,
                     FirstOverflow(run_.graph, run_.inputs, options_.numerics));
    std::string finding;
    if (overflow) {
      finding = StrCat("'", NameOf(run_.graph[*overflow]),
                       "' is the first value that is too large for that type");
    } else {
      ASSIGN_OR_RETURN(const std::string difference, FirstDifference(run_.graph));
      if (difference.empty()) return absl::OkStatus();
      finding = StrCat("the reference evaluator too gives another ", difference);
    }
    Conclude("precision", -1,
             StrCat("No launch is at fault. With --precision=", Name(type), ", ", finding, ". ",
                    type == kF16 ? "Try --precision=bfloat16." : "Leave that flag out."));
    return absl::OkStatus();
  }

  absl::Status CheckPass(absl::string_view pass, const Graph& graph) {
    ASSIGN_OR_RETURN(const std::string difference, FirstDifference(graph));
    if (difference.empty()) return absl::OkStatus();
    const bool is_optional = std::ranges::count(OptionalPasses(), pass) > 0;
    Conclude("pass", -1,
             StrCat("No launch is at fault. The graph pass ", pass,
                    " is the first after which the reference evaluator gives another ", difference,
                    ". Try ", is_optional ? StrCat("--disable=", pass) : "--numerics=strict", "."));
    return absl::OkStatus();
  }

  absl::Status BlameForNan(const Suspect& suspect) {
    const Excerpt excerpt = ExcerptOf(suspect);
    ASSIGN_OR_RETURN(const Node* const op, FirstOpWithNan(excerpt, options_.numerics));
    std::string text = StrCat("The first NaN comes from launch ", Label(suspect.step), ".");
    if (op != nullptr) {
      absl::StrAppend(&text, " On the inputs that it got, the reference makes one too, in the ",
                      OpName(op->op), " of '", NameOf(*op), "'.");
    }
    for (const auto& [id, tensor] : suspect.given) {
      if (!AnyFloat(tensor, [](double value) { return std::isinf(value); })) continue;
      // A cast has the name of the node that wanted it.
      NodeId source = id;
      while (graph_[source].Is(ScalarOp::kCast) && !IsNarrowFloat(graph_[source].type.dtype))
        source = graph_[source].operands[0];
      absl::StrAppend(&text, " Its input '", NameOf(graph_[source]), "', a ",
                      Name(graph_[source].type.dtype), ", holds an infinity",
                      writers_.contains(id) ? StrCat(" from launch ", writers_.at(id) + 1) : "",
                      ".");
    }
    return Blame("nan", suspect, text);
  }

  void Conclude(const std::string& cause, int step, const std::string& description) {
    proto::FaultReport& fault = *report_.mutable_fault();
    fault.set_cause(cause);
    fault.set_launch(step);
    fault.set_description(description);
  }

  absl::Status Blame(const std::string& cause, const Suspect& suspect,
                     const std::string& description) {
    Conclude(cause, suspect.step, description);
    // Alone, a group may get another schedule, and it loses the company of its launch.
    const auto group =
        std::ranges::find(report_.groups(), suspect.step, &proto::GroupReport::launch) +
        static_cast<int>(suspect.part);
    std::vector<Trial> trials = {{ExcerptOf(suspect)}};
    trials.push_back({trials[0].excerpt, "*:" + group->schedules(0).parameters()});
    if (const PlannedLaunch& launch = plan_.launches[suspect.step]; launch.size() > 1)
      trials.push_back({MakeExcerpt(graph_, launch, rounded_, suspect.given)});
    return WriteReproducer(run_, trials, *report_.mutable_fault());
  }

  const CheckedRun& run_;
  const CompileOptions& options_;
  const Graph& graph_;
  const Plan& plan_;
  proto::Report& report_;
  std::vector<bool> rounded_;
  // The step that stores each node.
  std::map<NodeId, int> writers_;

  std::optional<Suspect> first_nan_;
  // The greatest error over its allowance, and its step.
  std::pair<double, int> closest_ = {0, -1};
};

}  // namespace

bool HasNan(const Tensor& tensor) {
  return AnyFloat(tensor, [](double value) { return std::isnan(value); });
}

absl::Status FindFault(const CheckedRun& run, bool mismatch, proto::Report& report) {
  CompileOptions options = OptionsFor(run.flags, run.flags.targets.front());
  options.controls.dump_ir.clear();
  // The same plan again. Only its schedules may have changed since, and the report has those.
  ASSIGN_OR_RETURN(const PlannedGraph planned, OptimizeAndPlan(run.graph, options));
  return FaultSearch(run, options, planned, report).Run(mismatch);
}

}  // namespace cinn_like::cli
