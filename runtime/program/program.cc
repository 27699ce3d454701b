#include "runtime/program/program.h"

#include <algorithm>

namespace cinn_like {

absl::Status PackForCpu(std::vector<SharedBytes>& constants) {
  const auto room_for = [](const SharedBytes& constant) {
    return (std::ssize(constant.view()) + kCacheLineBytes - 1) / kCacheLineBytes * kCacheLineBytes;
  };
  int64_t total = 0;
  for (const SharedBytes& constant : constants) total += room_for(constant);
  ASSIGN_OR_RETURN(HostMemory memory, AllocateHostMemory(total));
  char* next = memory.get();
  const SharedBytes block(std::move(memory), total);
  for (SharedBytes& constant : constants) {
    std::ranges::copy(constant.view(), next);
    constant = block.Part({next, constant.view().size()});
    next += room_for(constant);
  }
  return absl::OkStatus();
}

std::vector<Program> PartsOf(const Program& program) {
  std::vector<Program> parts;
  auto next = program.constants.begin();
  for (const proto::Flow::Part& part : program.code.flow().parts()) {
    parts.push_back({part.code(), {next, next + part.constants()}});
    next += part.constants();
  }
  return parts;
}

std::vector<const proto::Program*> CodeWithSteps(const proto::Program& code) {
  if (!code.has_flow()) return {&code};
  std::vector<const proto::Program*> parts;
  for (const proto::Flow::Part& part : code.flow().parts()) parts.push_back(&part.code());
  return parts;
}

}  // namespace cinn_like
