// The commands, their help, and which of their flags go together.
#include <glog/logging.h>
#include <malloc.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <iostream>
#include <new>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "cinn_like/cli/commands.h"
#include "cinn_like/cli/words.h"

namespace cinn_like::cli {
namespace {

struct CommandInfo {
  Command command;
  absl::string_view name;
  absl::string_view summary;
  absl::string_view example;
};

constexpr std::array<CommandInfo, 4> kCommands = {{
    {Command::kCompile, "compile",
     "Compile a model to kernels for a GPU or a CPU. This needs no GPU.",
     "model.onnx --dims=batch=8 --target=sm_90 --output=model.cinn"},
    {Command::kRun, "run", "Compile a model and run it once.",
     "model.onnx --inputs=in.npz --outputs=out.npz --check"},
    {Command::kBench, "bench", "Compile a model and time a run, and each of its launches.",
     "model.onnx --device=cuda"},
    {Command::kExplain, "explain",
     "Show what is fused, how it is scheduled, and why the rest is not.",
     "model.onnx --target=sm_80 --html=plan.html"},
}};
constexpr absl::string_view kAboutModels =
    "MODEL is an .onnx file, a graph as .pbtxt or .pb, or a compiled .cinn.\n";

std::string Overview() {
  std::string text =
      "cinn_like fuses the ops of a model into GPU or CPU kernels, and runs them.\n\n"
      "Usage: cinn_like COMMAND MODEL [FLAG...]\n\n";
  for (const CommandInfo& info : kCommands)
    absl::StrAppendFormat(&text, "  %-9s%s\n", info.name, info.summary);
  return absl::StrCat(text, "\n", kAboutModels,
                      "`cinn_like COMMAND --help` lists a command's flags.\n");
}

std::string Help(const CommandInfo& info) {
  std::string text = absl::StrCat(info.summary, "\n\nUsage: cinn_like ", info.name,
                                  " MODEL [FLAG...]\n", kAboutModels, "\n");
  for (const Flag& flag : AllFlags()) {
    if (flag.IsTakenBy(info.command))
      absl::StrAppend(&text, "  --", flag.name, flag.form, "\n", Wrapped(flag.help, 6));
  }
  return absl::StrCat(text, "\nExample: cinn_like ", info.name, " ", info.example, "\n");
}

bool Runs(Command command) { return command == Command::kRun || command == Command::kBench; }

absl::Status RefuseConflicts(const Invocation& invocation) {
  const bool shows_kernels =
      !invocation.dump_dir.empty() || !invocation.html.empty() || !invocation.dot.empty();
  if (invocation.targets.size() > 1 &&
      (invocation.command != Command::kCompile || !invocation.report.empty() || shows_kernels)) {
    return BadInput(
        "only `compile` takes several targets, and then none of --report, --html, --dot and "
        "--dump_dir");
  }
  const bool runs = Runs(invocation.command);
  if (invocation.opens_device && invocation.targets.size() > 1)
    return BadInput("give --device or several targets, not both");
  if (!invocation.open_dims.empty() && runs)
    return BadInput("--dims: a run needs sizes; ranges are for `compile` and `explain`");
  const auto is_model = [&](absl::string_view extension) {
    return absl::EndsWithIgnoreCase(invocation.model, extension);
  };
  if (std::ranges::none_of(std::array{".onnx", ".pbtxt", ".pb", ".cinn"}, is_model)) {
    return BadInput("'", invocation.model,
                    "' lacks the extension of a model: .onnx, .pbtxt, .pb or .cinn");
  }
  if (invocation.device == Device::kReference && !runs)
    return BadInput("--device=reference compiles nothing; it is for `run` and `bench`");
  if (invocation.device == Device::kReference &&
      (shows_kernels || !invocation.trace.empty() || !invocation.controls.dump_ir.empty()))
    return BadInput("--device=reference makes no kernels to dump, draw or trace");
  if (invocation.device == Device::kReference && invocation.check)
    return BadInput("--check would compare --device=reference with itself; use cuda, cpu or sim");
  if (invocation.sample_blocks > 0 && invocation.device != Device::kSimulator)
    return BadInput("--sample_blocks needs --device=sim");
  if (invocation.sample_blocks > 0 && !invocation.outputs.empty()) {
    return BadInput(
        "--sample_blocks leaves the outputs incomplete, so --outputs cannot write them");
  }
  return absl::OkStatus();
}

absl::Status Main(int argc, char** argv) {
  const std::vector<std::string> line(argv + 1, argv + argc);
  ASSIGN_OR_RETURN(const Arguments arguments, Arguments::Split(line));
  std::vector<absl::string_view> words = arguments.others;
  const bool help_word = !words.empty() && words[0] == "help";
  if (help_word) words.erase(words.begin());
  const bool help = help_word || arguments.Has("help") || arguments.Has("h");
  const bool version = arguments.Has("version");
  if (version || (help && words.empty())) {
    std::cout << (version ? "cinn_like " CINN_LIKE_VERSION "\n" : Overview());
    return absl::OkStatus();
  }
  if (words.empty()) return BadInput("no command was given\n\n", Overview());
  const auto* info = std::find_if(kCommands.begin(), kCommands.end(),
                                  [&](const CommandInfo& c) { return c.name == words[0]; });
  if (info == kCommands.end()) return BadInput("'", words[0], "' is not a command\n\n", Overview());
  if (help) {
    std::cout << Help(*info);
    return absl::OkStatus();
  }
  if (words.size() != 2) {
    return BadInput("`", info->name, "` takes one model, but got ", words.size() - 1,
                    "; see `cinn_like ", info->name, " --help`");
  }
  Invocation invocation{.command = info->command,
                        .model = std::string(words[1]),
                        .opens_device = Runs(info->command)};
  invocation.repro_dir = std::filesystem::path(invocation.model).stem().string() + ".repro";
  RETURN_IF_ERROR(arguments.ApplyTo(invocation));
  RETURN_IF_ERROR(RefuseConflicts(invocation));
  try {
    return Execute(invocation);
  } catch (const std::bad_alloc&) {
    return absl::ResourceExhaustedError("out of host memory");
  }
}

}  // namespace
}  // namespace cinn_like::cli

int main(int argc, char** argv) {
  // Merging the fast bins would take a fifth of the time that a very large model needs to compile.
  mallopt(M_MXFAST, 0);
  FLAGS_logtostderr = true;
  google::InitGoogleLogging(argv[0]);
  absl::Status status = cinn_like::cli::Main(argc, argv);
  if (!std::cout.flush()) status.Update(absl::DataLossError("cannot write to standard output"));
  if (!status.ok())
    std::cerr << "cinn_like: " << cinn_like::cli::ShownMessage(status.message()) << "\n";
  return status.ok() ? 0 : 1;
}
