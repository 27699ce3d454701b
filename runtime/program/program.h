// What the compiler makes and the executor runs.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/string_view.h"
#include "hlir/status.h"
#include "hlir/tensor.h"
#include "proto/program.pb.h"
#include "runtime/system/host_memory.h"

namespace cinn_like {

// Bytes that never change, kept alive by every copy of this.
class SharedBytes {
 public:
  // Shares the tensor's elements.
  explicit SharedBytes(const Tensor& tensor)
      : owner_(std::make_shared<Tensor>(tensor)), view_(tensor.bytes()) {}
  explicit SharedBytes(std::string bytes) {
    auto owner = std::make_shared<std::string>(std::move(bytes));
    view_ = *owner;
    owner_ = std::move(owner);
  }
  SharedBytes(HostMemory memory, size_t bytes) : view_(memory.get(), bytes) {
    owner_ = std::move(memory);
  }

  absl::string_view view() const { return view_; }
  // `part` lies within view().
  SharedBytes Part(absl::string_view part) const {
    SharedBytes shared = *this;
    shared.view_ = part;
    return shared;
  }

 private:
  std::shared_ptr<const void> owner_;
  absl::string_view view_;
};

// Moves them into one block of host memory, each at the start of a cache line, where every executor
// on a CPU reads them without a copy of its own.
absl::Status PackForCpu(std::vector<SharedBytes>& constants);

// Weights stay outside the proto, which would copy them and cannot pass 2 GB.
struct Program {
  proto::Program code;
  std::vector<SharedBytes> constants;

  std::vector<int64_t> ConstantBytes() const {
    std::vector<int64_t> bytes;
    bytes.reserve(constants.size());
    for (const SharedBytes& constant : constants) bytes.push_back(std::ssize(constant.view()));
    return bytes;
  }
};

// Those of its Flow, whose counts of constants add up.
std::vector<Program> PartsOf(const Program& program);
// The code that has its steps: those parts, or else itself.
std::vector<const proto::Program*> CodeWithSteps(const proto::Program& code);

}  // namespace cinn_like
