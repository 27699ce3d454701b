// Every flag of the command line, and which commands take it.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "cinn_like/options/settings.h"
#include "hlir/status.h"

namespace cinn_like::cli {

enum class Command : uint8_t { kCompile, kRun, kBench, kExplain };
enum class Device : uint8_t { kAuto, kCuda, kCpu, kSimulator, kReference };

// A command line whose words are all valid.
struct Invocation : Settings {
  Command command = Command::kRun;
  std::string model;
  Device device = Device::kAuto;
  // Whether the command opens it. One that runs nothing does so only if --device is given.
  bool opens_device = false;
  // Which card, for kCuda.
  int gpu = 0;
  int threads = 0;
  std::string report;
  std::string output;
  std::string dump_dir;
  std::string outputs;
  bool check = false;
  int64_t sample_blocks = 0;
  // Empty for none.
  std::string repro_dir;
  std::string trace;
  std::string why;
  std::string html;
  std::string dot;
};

// Nothing if the user asked for help or the version, which this has then printed.
absl::StatusOr<std::optional<Invocation>> ParseCommandLine(int argc, char** argv);

}  // namespace cinn_like::cli
