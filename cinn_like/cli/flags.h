// Every flag of the command line, and which commands take it.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "hlir/graph.h"
#include "hlir/status.h"
#include "hlir/target.h"

namespace cinn_like::cli {

enum class Command : uint8_t { kCompile, kRun, kBench, kExplain };
enum class Device : uint8_t { kAuto, kCuda, kSimulator, kReference };

// A command line whose words are all valid.
struct Invocation {
  Command command = Command::kRun;
  std::string model;
  std::map<std::string, int64_t> dims;
  Numerics numerics = Numerics::kDefault;
  std::optional<Target> target;
  Device device = Device::kAuto;
  std::string cache_dir;
  std::string report;
  std::string output;
  std::string dump_dir;
  std::string inputs;
  std::string outputs;
  bool tune = false;
  bool check = false;
  int64_t sample_blocks = 0;
};

// Nothing if the user asked for help or the version, which this has then printed.
absl::StatusOr<std::optional<Invocation>> ParseCommandLine(int argc, char** argv);

}  // namespace cinn_like::cli
