#include <glog/logging.h>

#include <iostream>
#include <new>

#include "cinn_like/cli/commands.h"
#include "cinn_like/cli/flags.h"
#include "cinn_like/cli/words.h"

namespace cinn_like::cli {
namespace {

absl::Status Main(int argc, char** argv) {
  ASSIGN_OR_RETURN(const std::optional<Invocation> invocation, ParseCommandLine(argc, argv));
  try {
    return invocation ? Execute(*invocation) : absl::OkStatus();
  } catch (const std::bad_alloc&) {
    return absl::ResourceExhaustedError("out of host memory");
  }
}

}  // namespace
}  // namespace cinn_like::cli

int main(int argc, char** argv) {
  FLAGS_logtostderr = true;
  google::InitGoogleLogging(argv[0]);
  absl::Status status = cinn_like::cli::Main(argc, argv);
  if (!std::cout.flush()) status.Update(absl::DataLossError("cannot write to standard output"));
  if (!status.ok())
    std::cerr << "cinn_like: " << cinn_like::cli::ShownMessage(status.message()) << "\n";
  return status.ok() ? 0 : 1;
}
