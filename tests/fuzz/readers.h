// Each reader of ours, as a function of a file's bytes. The fuzzer and the replay share them.
#pragma once

#include "absl/strings/string_view.h"
#include "hlir/status.h"

namespace cinn_like {

struct FuzzedReader {
  absl::string_view name;
  // Reads, and then uses the result as a caller would. It never runs a file's code.
  absl::Status (*read)(absl::string_view bytes);
  // The full name of the Protobuf message that its files hold, if they do.
  absl::string_view message;
};

// Null if there is none.
const FuzzedReader* FindFuzzedReader(absl::string_view name);

}  // namespace cinn_like
