#include "cinn_like/cli/flags.h"

#include <gflags/gflags.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <iostream>
#include <set>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "hlir/readers/suggestion.h"

// Each description starts with how the flag is written.
DEFINE_string(target, "",
              "=ARCH\nsm_80, sm_86, sm_89, sm_90, sm_100 or sm_120; cpu for this processor, or\n"
              "cpu_sse2, cpu_avx2, cpu_avx512 or cpu_neon. The default is the device's own\nwhen "
              "running on a GPU or the CPU, and otherwise sm_90. `compile` takes a list.");
DEFINE_string(output, "",
              "=FILE.cinn\nWrite the compiled program, which `run` and `bench` accept as a model.");
DEFINE_string(dump_dir, "",
              "=DIR\nWrite each kernel as a file that compiles alone: a .cu with its .ptx, or for\n"
              "a CPU a .cc.");
DEFINE_string(
    device, "auto",
    "=auto|cuda|cuda:N|cpu|sim|reference\n`sim` interprets the GPU code, slowly and with checks. "
    "`reference` evaluates\nthe graph without compiling it. `auto` takes a GPU, or else "
    "the CPU, or `sim`\nif the target is a GPU. Given to `compile` or `explain`, it plans for that "
    "very\ndevice, in place of the usual card of a target.");
DEFINE_string(reserved_sms, "0",
              "=N\nLeave N of a GPU's SMs to other work, such as NCCL's kernels. Grids that stay\n"
              "resident take only the rest, and at least 8.");
DEFINE_string(threads, "0",
              "=N\nHow many threads run kernels on the CPU; the default is one for each core.\n"
              "Results do not depend on it.");
DEFINE_string(inputs, "",
              "=PATH\nAn .npz or .safetensors file, a folder of ONNX input_N.pb files, "
              "or\nname=file.npy,... The model is specialised to their shapes. A run without\nthem "
              "takes seeded random values.");
DEFINE_string(
    as_inputs, "",
    "=NAME,...\nONNX inputs whose default values are not to be compiled in, so that each\n"
    "run gives them. Those in --inputs count too.");
DEFINE_string(outputs, "",
              "=FILE.npz\nWrite each output under its name; bfloat16 is written as float32.");
DEFINE_bool(check, false,
            "\nCompare with the reference evaluator, and fail on a mismatch. Trace that, or a\n"
            "NaN, to the first launch at fault.");
DEFINE_string(
    repro_dir, "",
    "=DIR\nWhere --check writes the group at fault and its inputs; empty for nowhere. The\n"
    "default is the model's name with .repro, in the current folder.");
DEFINE_string(trace, "",
              "=FILE.json\nWrite the launches' times as a trace for Perfetto or chrome://tracing.");
DEFINE_string(why, "",
              "=NODE\nSay where this node is computed, and why its neighbours are not fused with\n"
              "it. * and ? are wildcards.");
DEFINE_string(html, "",
              "=FILE.html\nWrite the plan as one page to explore, with whatever was measured.");
DEFINE_string(dot, "", "=FILE.dot\nWrite the groups and the cuts between them for Graphviz.");
DEFINE_string(
    keep, "",
    "=NODE,...\nKeep these nodes' results out of fusion: each is stored, and its readers\n"
    "load it. * and ? are wildcards.");
DEFINE_string(disable, "",
              "=RULE,...\nSwitch off fusion rules or graph passes. A wrong name lists them all.");
DEFINE_bool(fusion, true, "=true|false\nWith false, every op is a launch of its own.");
DEFINE_string(schedule, "",
              "=NODE:PARAMETER=VALUE,...;NODE:...\nGive the schedule of a node's group. `explain "
              "--why=NODE` shows its parameters.");
DEFINE_string(dump_ir, "",
              "=DIR\nWrite the graph, the groups and each kernel's IR after each pass.");
DEFINE_int64(sample_blocks, 0,
             "=N\nSimulate only about N blocks of each launch. --check then compares what those\n"
             "wrote, and needs a program of one launch.");
DEFINE_string(
    dims, "",
    "=NAME=SIZE,...\nSizes of symbolic dimensions, such as batch=8,sequence=128. One that is\n"
    "left open may have a range and a typical size, as in batch=1..64:8.");
DEFINE_string(precision, "",
              "=float16|bfloat16\nConvert a float32 model. Reductions and norms stay in float32.");
DEFINE_bool(tf32, false, "\nLet float32 matmuls round their operands to TF32, for tensor cores.");
DEFINE_string(numerics, "default",
              "=default|strict\n`strict` rounds after every op, and uses no approximation or "
              "fused\nmultiply-add. Sums may be reordered in both.");
DEFINE_bool(libraries, true,
            "=true|false\nAllow calls to cuBLASLt and libxsmm. Generated code stands in for them.");
DEFINE_bool(tune, false,
            "\nOn a GPU or the CPU, time a few schedules for each launch and keep the\nwinners in "
            "the cache. "
            "Elsewhere, use the winners that the cache has.");
DEFINE_string(cache_dir, "",
              "=DIR\nWhere compiled kernels are kept; empty for nowhere. The default "
              "is\n$XDG_CACHE_HOME/cinn_like, or ~/.cache/cinn_like.");
DEFINE_string(
    report, "",
    "=FILE.json\nWrite the launches, their resources and traffic, and what was measured.");
DEFINE_bool(h, false, "\nThe same as --help.");
DECLARE_bool(help);
DECLARE_bool(version);

namespace cinn_like::cli {
namespace {

struct CommandInfo {
  Command command;
  absl::string_view name;
  absl::string_view summary;
  absl::string_view example;
  // Beside kCommonFlags.
  absl::string_view flags;
};

constexpr absl::string_view kCommonFlags =
    "inputs as_inputs target device dims numerics precision tf32 libraries tune reserved_sms "
    "cache_dir keep disable fusion schedule report html dot dump_dir dump_ir";
constexpr std::array<CommandInfo, 4> kCommands = {{
    {Command::kCompile, "compile",
     "Compile a model to kernels for a GPU or a CPU. This needs no GPU.",
     "model.onnx --dims=batch=8 --target=sm_90 --output=model.cinn", "output"},
    {Command::kRun, "run", "Compile a model and run it once.",
     "model.onnx --inputs=in.npz --outputs=out.npz --check",
     "threads outputs check repro_dir sample_blocks"},
    {Command::kBench, "bench", "Compile a model and time a run, and each of its launches.",
     "model.onnx --device=cuda", "threads trace"},
    {Command::kExplain, "explain",
     "Show what is fused, how it is scheduled, and why the rest is not.",
     "model.onnx --target=sm_80 --html=plan.html", "why"},
}};
constexpr absl::string_view kAboutModels =
    "MODEL is an .onnx file, a graph as .pbtxt or .pb, or a compiled .cinn.\n";

std::vector<std::string> FlagsOf(const CommandInfo& info) {
  return absl::StrSplit(absl::StrCat(info.flags, " ", kCommonFlags), ' ', absl::SkipEmpty());
}

bool IsGiven(const std::string& flag) {
  return !gflags::GetCommandLineFlagInfoOrDie(flag.c_str()).is_default;
}

std::string Overview() {
  std::string text =
      "cinn_like fuses the ops of a model into GPU or CPU kernels, and runs them.\n\nUsage: "
      "cinn_like "
      "COMMAND MODEL [FLAG...]\n\n";
  for (const CommandInfo& info : kCommands)
    absl::StrAppendFormat(&text, "  %-9s%s\n", info.name, info.summary);
  return absl::StrCat(text, "\n", kAboutModels,
                      "`cinn_like COMMAND --help` lists a command's flags.\n");
}

std::string Help(const CommandInfo& info) {
  std::string text = absl::StrCat(info.summary, "\n\nUsage: cinn_like ", info.name,
                                  " MODEL [FLAG...]\n", kAboutModels, "\n");
  for (const std::string& flag : FlagsOf(info)) {
    const std::string description = gflags::GetCommandLineFlagInfoOrDie(flag.c_str()).description;
    absl::StrAppend(&text, "  --", flag, absl::StrReplaceAll(description, {{"\n", "\n      "}}),
                    "\n");
  }
  return absl::StrCat(text, "\nExample: cinn_like ", info.name, " ", info.example, "\n");
}

// gflags would accept its own flags and glog's, and keep only the last of two lists.
absl::Status RefuseStrayFlags(const std::vector<std::string>& arguments) {
  std::string names = absl::StrCat("help h version ", kCommonFlags);
  for (const CommandInfo& info : kCommands) absl::StrAppend(&names, " ", info.flags);
  const std::vector<absl::string_view> known = absl::StrSplit(names, ' ', absl::SkipEmpty());
  std::set<std::string> seen;
  for (absl::string_view argument : arguments) {
    if (argument == "--") break;
    if (!absl::ConsumePrefix(&argument, "--") && !absl::ConsumePrefix(&argument, "-")) continue;
    const std::string flag =
        absl::StrReplaceAll(argument.substr(0, argument.find('=')), {{"-", "_"}});
    if (std::ranges::count(known, absl::StripPrefix(flag, "no")) == 0)
      return BadInput("--", flag, " is not a flag", Suggestion(flag, known));
    if (seen.insert(flag).second) continue;
    if (flag == "dims" || flag == "inputs" || flag == "keep" || flag == "disable" ||
        flag == "schedule") {
      return BadInput("--", flag, " is given twice: write one list, with ",
                      flag == "schedule" ? "semicolons" : "commas");
    }
  }
  return absl::OkStatus();
}

absl::Status RefuseOtherFlags(const CommandInfo& info) {
  const std::vector<std::string> own = FlagsOf(info);
  for (const CommandInfo& other : kCommands) {
    for (const std::string& flag : FlagsOf(other)) {
      if (IsGiven(flag) && std::find(own.begin(), own.end(), flag) == own.end()) {
        return BadInput("--", flag, " is a flag of `", other.name, "`, not of `", info.name, "`");
      }
    }
  }
  return absl::OkStatus();
}

template <typename Choice>
absl::StatusOr<Choice> Choose(absl::string_view flag, const std::string& word,
                              const std::vector<std::pair<absl::string_view, Choice>>& choices) {
  std::vector<absl::string_view> names;
  for (const auto& [name, choice] : choices) {
    if (name == word) return choice;
    names.push_back(name);
  }
  return BadInput("--", flag, "=", word, ": choose one of ", absl::StrJoin(names, ", "));
}

absl::StatusOr<Invocation> ReadFlags(Command command, std::string model) {
  Invocation invocation{.command = command,
                        .model = std::move(model),
                        .report = FLAGS_report,
                        .output = FLAGS_output,
                        .dump_dir = FLAGS_dump_dir,
                        .outputs = FLAGS_outputs,
                        .check = FLAGS_check,
                        .sample_blocks = FLAGS_sample_blocks,
                        .repro_dir = FLAGS_repro_dir,
                        .trace = FLAGS_trace,
                        .why = FLAGS_why,
                        .html = FLAGS_html,
                        .dot = FLAGS_dot};
  if (!IsGiven("repro_dir"))
    invocation.repro_dir = std::filesystem::path(invocation.model).stem().string() + ".repro";
  for (const absl::string_view flag : kSettingFlags) {
    const auto given = gflags::GetCommandLineFlagInfoOrDie(std::string(flag).c_str());
    if (!given.is_default) RETURN_IF_ERROR(invocation.Set(flag, given.current_value));
  }
  const bool shows_kernels =
      !invocation.dump_dir.empty() || !invocation.html.empty() || !invocation.dot.empty();
  if (invocation.targets.size() > 1 &&
      (command != Command::kCompile || !invocation.report.empty() || shows_kernels)) {
    return BadInput(
        "only `compile` takes several targets, and then none of --report, --html, --dot and "
        "--dump_dir");
  }
  const bool runs = command == Command::kRun || command == Command::kBench;
  invocation.opens_device = runs || IsGiven("device");
  if (invocation.opens_device && invocation.targets.size() > 1)
    return BadInput("give --device or several targets, not both");
  if (!invocation.open_dims.empty() && runs)
    return BadInput("--dims: a run needs sizes; ranges are for `compile` and `explain`");
  ASSIGN_OR_RETURN(invocation.threads, ParseThreads(FLAGS_threads));
  absl::string_view card = FLAGS_device;
  const bool names_card =
      absl::ConsumePrefix(&card, "cuda:") && absl::SimpleAtoi(card, &invocation.gpu);
  ASSIGN_OR_RETURN(invocation.device, Choose<Device>("device", names_card ? "cuda" : FLAGS_device,
                                                     {{"auto", Device::kAuto},
                                                      {"cuda", Device::kCuda},
                                                      {"cpu", Device::kCpu},
                                                      {"sim", Device::kSimulator},
                                                      {"reference", Device::kReference}}));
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
  if (invocation.sample_blocks < 0) return BadInput("--sample_blocks cannot be negative");
  if (invocation.sample_blocks > 0 && invocation.device != Device::kSimulator)
    return BadInput("--sample_blocks needs --device=sim");
  if (invocation.sample_blocks > 0 && !invocation.outputs.empty()) {
    return BadInput(
        "--sample_blocks leaves the outputs incomplete, so --outputs cannot write them");
  }
  return invocation;
}

}  // namespace

absl::StatusOr<std::optional<Invocation>> ParseCommandLine(int argc, char** argv) {
  RETURN_IF_ERROR(RefuseStrayFlags({argv + 1, argv + argc}));
  gflags::ParseCommandLineNonHelpFlags(&argc, &argv, /*remove_flags=*/true);
  std::vector<std::string> words(argv + 1, argv + argc);
  const bool help_word = !words.empty() && words[0] == "help";
  if (help_word) words.erase(words.begin());
  const bool help = help_word || FLAGS_help || FLAGS_h;
  if (FLAGS_version || (help && words.empty())) {
    std::cout << (FLAGS_version ? "cinn_like " CINN_LIKE_VERSION "\n" : Overview());
    return std::nullopt;
  }
  if (words.empty()) return BadInput("no command was given\n\n", Overview());
  const auto* info = std::find_if(kCommands.begin(), kCommands.end(),
                                  [&](const CommandInfo& c) { return c.name == words[0]; });
  if (info == kCommands.end()) return BadInput("'", words[0], "' is not a command\n\n", Overview());
  if (help) {
    std::cout << Help(*info);
    return std::nullopt;
  }
  if (words.size() != 2) {
    return BadInput("`", info->name, "` takes one model, but got ", words.size() - 1,
                    "; see `cinn_like ", info->name, " --help`");
  }
  RETURN_IF_ERROR(RefuseOtherFlags(*info));
  return ReadFlags(info->command, words[1]);
}

}  // namespace cinn_like::cli
