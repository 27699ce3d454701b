#include "cinn_like/cli/reproducer.h"

#include <algorithm>
#include <filesystem>

#include "absl/strings/str_join.h"
#include "cinn_like/cli/find_fault.h"
#include "cinn_like/cli/words.h"
#include "cinn_like/compile_model.h"
#include "hlir/readers/graph/graph_format.h"
#include "runtime/program/program.h"
#include "runtime/system/files.h"
#include "runtime/tensors/tensor_files.h"

namespace cinn_like::cli {
namespace {

// With more constant elements than this, a graph is written in binary.
constexpr int64_t kMostElementsInText = 1 << 16;

// The flags that a trial is compiled with.
std::vector<std::string> ReproducingFlags(const Invocation& given, const Trial& trial) {
  std::vector<std::string> flags = {absl::StrCat("--target=", given.targets.front().name())};
  if (given.numerics == Numerics::kStrict) flags.emplace_back("--numerics=strict");
  if (given.reserved_sms > 0) flags.push_back(absl::StrCat("--reserved_sms=", given.reserved_sms));
  if (!given.libraries) flags.emplace_back("--libraries=false");
  if (!given.controls.disabled.empty())
    flags.push_back("--disable=" + absl::StrJoin(given.controls.disabled, ","));
  if (!trial.schedule.empty()) flags.push_back("--schedule=" + trial.schedule);
  return flags;
}

// As `run --check` would find.
absl::StatusOr<bool> ShowsFault(const CheckedRun& run, const Trial& trial, bool is_nan) {
  const Excerpt& excerpt = trial.excerpt;
  ASSIGN_OR_RETURN(Invocation settings,
                   ParseFlags(Command::kRun, ReproducingFlags(run.flags, trial)));
  settings.cache_dir = run.flags.cache_dir;
  ASSIGN_OR_RETURN(const Program program,
                   Compile(excerpt.graph, OptionsFor(settings, run.flags.targets.front())));
  ASSIGN_OR_RETURN(const std::unique_ptr<Executor> executor,
                   Executor::Create(program, &run.driver, {}, settings.reserved_sms));
  ASSIGN_OR_RETURN(const NamedTensors outputs, executor->Run(excerpt.inputs));
  if (is_nan) return std::ranges::any_of(outputs, HasNan, &NamedTensor::tensor);
  ASSIGN_OR_RETURN(ExpectedOutputs expected,
                   ExpectedOutputs::Of(excerpt.graph, excerpt.inputs, settings.numerics,
                                       PrecisionOf(excerpt.graph, settings)));
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (!expected.Judge(i, outputs[i].tensor).ok()) return true;
  }
  return false;
}

bool IsInFolder(const std::filesystem::path& file, const std::string& folder) {
  std::error_code missing;
  return std::filesystem::equivalent(std::filesystem::canonical(file, missing).parent_path(),
                                     folder, missing);
}

}  // namespace

absl::Status WriteReproducer(const CheckedRun& run, absl::Span<const Trial> trials,
                             proto::FaultReport& fault) {
  const std::string& folder = run.flags.repro_dir;
  if (folder.empty()) return absl::OkStatus();
  const auto leave_out = [&](absl::string_view reason) {
    absl::StrAppend(fault.mutable_description(), " No reproducer was written: ", reason,
                    ". Give another --repro_dir.");
    return absl::OkStatus();
  };
  // A reproducer that is being run is not replaced by its own.
  if (IsInFolder(run.flags.model, folder) || IsInFolder(run.flags.inputs, folder))
    return leave_out(absl::StrCat("'", folder, "' holds the model or its inputs"));
  const auto* shown = std::ranges::find_if(trials, [&](const Trial& trial) {
    return ShowsFault(run, trial, fault.cause() == "nan").value_or(false);
  });
  const Trial& trial = shown != trials.end() ? *shown : trials.front();

  int64_t elements = 0;
  for (const Node& node : trial.excerpt.graph.nodes())
    elements += node.Is<op::Constant>() ? TypicalElements(node) : 0;
  const bool as_text = elements <= kMostElementsInText;
  ASSIGN_OR_RETURN(
      const std::string contents,
      WriteGraph(trial.excerpt.graph, as_text ? GraphEncoding::kText : GraphEncoding::kBinary));
  const std::string graph_file = folder + (as_text ? "/group.pbtxt" : "/group.pb");
  const std::string inputs_file = folder + "/inputs.npz";
  const std::string notes_file = folder + "/README.txt";
  for (const std::string& file : {graph_file, inputs_file, notes_file}) {
    if (const absl::Status spared = CheckIsNoSource(file); !spared.ok())
      return leave_out(spared.message());
  }
  std::string command =
      absl::StrCat("cinn_like run ", ShellWord(graph_file), " ",
                   ShellWord("--inputs=" + inputs_file), " --check --device=", run.driver.kind());
  for (const std::string& flag : ReproducingFlags(run.flags, trial))
    absl::StrAppend(&command, " ", ShellWord(flag));

  RETURN_IF_ERROR(MakeFolder(folder));
  RETURN_IF_ERROR(WriteFileAtomically(graph_file, contents));
  RETURN_IF_ERROR(WriteNpz(trial.excerpt.inputs, inputs_file));
  RETURN_IF_ERROR(WriteFileAtomically(
      notes_file,
      absl::StrCat("cinn_like " CINN_LIKE_VERSION " on the ", run.driver.name(), "\n\n",
                   Wrapped(Shown(fault.description()), 0), "\n", Shown(command), "\n")));
  fault.set_graph_file(graph_file);
  fault.set_inputs_file(inputs_file);
  fault.set_command(command);
  fault.set_reproduces(shown != trials.end());
  return absl::OkStatus();
}

}  // namespace cinn_like::cli
