// A program at one choice of sizes: which variants run, and where everything lies.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/types/span.h"
#include "hlir/status.h"
#include "runtime/driver.h"
#include "runtime/program/sizes.h"
#include "runtime/tensors/tensor_spec.h"

namespace cinn_like {

// Numbers the buffers of a run: inputs, outputs, constants, then the arena, the counters and the
// status word.
struct BufferNumbers {
  int inputs = 0;
  int outputs = 0;
  int constants = 0;

  int output(int index) const { return inputs + index; }
  int constant(int index) const { return inputs + outputs + index; }
  int arena() const { return constant(constants); }
  int counters() const { return arena() + 1; }
  int status() const { return arena() + 2; }
  int count() const { return arena() + 3; }
};

struct Layout {
  // An argument of a launch that points `offset` bytes into a buffer.
  struct Pointer {
    int launch;
    int argument;
    int buffer;
    int64_t offset;
  };
  // Where a launch comes from.
  struct Origin {
    int step;
    int variant;
  };

  // Of the buffer of an input or an output.
  const std::string& NameOf(int buffer) const {
    return buffer < numbers.inputs ? inputs[buffer].name : outputs[buffer - numbers.inputs].name;
  }
  // Aims `aimed`, which is `launches` or a copy, at buffers with these addresses.
  void Aim(absl::Span<const DeviceAddress> addresses, absl::Span<KernelLaunch> aimed) const;

  std::vector<TensorSpec> inputs;
  std::vector<TensorSpec> outputs;
  BufferNumbers numbers;
  std::vector<int64_t> buffer_bytes;
  // For each input, the output that may be given its very memory, or -1.
  std::vector<int> overwriters;
  // The inputs that their overwriters must start as.
  std::vector<int> updated_inputs;
  // One for each step that has any blocks. Their handles are indices into the program's kernels.
  std::vector<KernelLaunch> launches;
  std::vector<Origin> origins;
  std::vector<Pointer> pointers;
};

// Checks that every size is in range, and that every argument, tensor map and matrix lies within
// its buffer. The program has passed ValidateProgram, and every dimension has a value.
absl::StatusOr<Layout> LayOut(const proto::Program& program,
                              absl::Span<const int64_t> constant_bytes, const Sizes& sizes);

}  // namespace cinn_like
