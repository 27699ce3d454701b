#include "runtime/sim/memory/device_memory.h"

#include <algorithm>
#include <utility>

#include "runtime/sim/memory/address.h"

namespace cinn_like::sim {
namespace {

constexpr int64_t kAlignment = 256;

absl::Status OutOfMemory(int64_t bytes) {
  return absl::ResourceExhaustedError(
      absl::StrCat("the simulator cannot allocate ", bytes, " bytes"));
}

bool Overlap(const Buffer& a, const Buffer& b) {
  return a.memory == b.memory && a.offset < b.offset + b.extent && b.offset < a.offset + a.extent;
}

// Buffers of one allocation share a shadow, so that a race between aliases is found.
absl::Status AddShadows(Grid& grid) {
  std::map<const Memory*, RaceShadow*> shadows;
  for (Buffer& buffer : grid.buffers) {
    if (buffer.memory == nullptr) continue;
    buffer.touched = AllocateZeroed<uint64_t>(buffer.extent / 64 + 2);
    if (buffer.touched == nullptr) return OutOfMemory(buffer.extent / 8);
    const auto writes_it = [&](const Buffer& other) {
      return other.written && Overlap(buffer, other);
    };
    if (buffer.mapped || std::ranges::none_of(grid.buffers, writes_it)) continue;
    RaceShadow*& shadow = shadows[buffer.memory];
    if (shadow == nullptr) {
      shadow = grid.shadows.emplace_back(std::make_unique<RaceShadow>(buffer.memory->size())).get();
    }
    buffer.shadow = shadow;
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<DeviceAddress> DeviceMemory::Allocate(int64_t bytes, bool mapped) {
  if (bytes <= 0) return BadInput("cannot allocate ", bytes, " bytes");
  if (TagOf(next_ + bytes) != 0) return OutOfMemory(bytes);
  Memory memory(bytes);
  if (!memory.ok()) return OutOfMemory(bytes);
  allocations_.emplace(next_, Allocation{std::move(memory), mapped});
  return std::exchange(next_, next_ + (bytes / kAlignment + 2) * kAlignment);
}

absl::StatusOr<DeviceMemory::Location> DeviceMemory::Find(DeviceAddress address, int64_t bytes) {
  if (const auto after = allocations_.upper_bound(address); after != allocations_.begin()) {
    auto& [start, allocation] = *std::prev(after);
    const int64_t size = allocation.memory.size();
    if (bytes >= 0 && bytes <= size && address - start <= size - bytes) {
      return Location{&allocation.memory, static_cast<int64_t>(address - start), allocation.mapped};
    }
  }
  return BadInput(bytes, " bytes at address 0x", absl::Hex(address),
                  " are not within an allocation");
}

absl::Status DeviceMemory::Bind(Grid& grid) {
  RETURN_IF_ERROR(BindArguments(grid));
  RETURN_IF_ERROR(BindVariables(grid));
  return AddShadows(grid);
}

absl::Status DeviceMemory::BindArguments(Grid& grid) {
  for (const KernelArgument& argument : grid.launch.arguments) {
    Buffer& buffer = grid.buffers.emplace_back();
    uint64_t& parameter = grid.parameters.emplace_back(argument.bits);
    if (argument.extent <= 0) continue;
    const absl::StatusOr<Location> location = Find(argument.bits, argument.extent);
    RETURN_IF_ERROR(Within(absl::StrCat("argument '", argument.name, "'"), location.status()));
    parameter = Tagged(grid.buffers.size(), argument.bits);
    buffer = {.name = argument.name,
              .memory = location->memory,
              .base = parameter - location->offset,
              .offset = location->offset,
              .extent = argument.extent,
              .written = argument.written,
              .mapped = location->mapped};
  }
  return absl::OkStatus();
}

absl::Status DeviceMemory::BindVariables(Grid& grid) {
  for (const Variable* variable : grid.kernel.variables) {
    const auto [entry, added] = variables_.try_emplace(variable, variable->bytes);
    Memory& memory = entry->second;
    if (!memory.ok()) return OutOfMemory(variable->bytes);
    if (added) {
      std::ranges::copy(variable->initializer, memory.data());
      memory.Define(0, variable->bytes);
    }
    grid.buffers.push_back({.name = variable->name,
                            .memory = &memory,
                            .base = Tagged(grid.buffers.size() + 1, kVariableAddress),
                            .extent = variable->bytes,
                            .written = variable->space == Space::kGlobal});
  }
  return absl::OkStatus();
}

}  // namespace cinn_like::sim
