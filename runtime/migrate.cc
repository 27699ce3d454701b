#include "runtime/migrate.h"

#include "proto/program_v1.pb.h"

namespace cinn_like {
namespace {

void Migrate(const proto::v1::TensorSpec& old, proto::TensorSpec& spec) {
  spec.set_name(old.name());
  spec.set_dtype(old.dtype());
  for (const int64_t extent : old.shape()) spec.add_shape()->set_constant(extent);
}

void Migrate(const proto::v1::Argument& old, proto::Argument& argument) {
  argument.set_space(static_cast<proto::Argument::Space>(old.space()));
  // The whole arena becomes slice 0.
  if (old.space() <= proto::Argument::CONSTANT) argument.set_index(old.index());
  if (old.offset() != 0) argument.mutable_offset()->set_constant(old.offset());
  argument.mutable_size()->set_constant(old.size());
  argument.set_written(old.written());
}

void Migrate(const proto::v1::Launch& old, proto::Launch& launch) {
  launch.set_kernel(old.kernel());
  for (const auto& argument : old.arguments()) Migrate(argument, *launch.add_arguments());
  launch.mutable_blocks()->set_constant(old.blocks());
  launch.set_threads(old.threads());
  if (old.shared_bytes() != 0) launch.mutable_shared_bytes()->set_constant(old.shared_bytes());
  launch.set_cluster(old.cluster());
  launch.set_cooperative(old.cooperative());
}

}  // namespace

std::optional<proto::Program> MigrateVersion1(absl::string_view bytes) {
  proto::v1::Program old;
  if (!old.ParseFromArray(bytes.data(), static_cast<int>(bytes.size()))) return std::nullopt;
  proto::Program program;
  program.set_target(old.target());
  for (const auto& input : old.inputs()) Migrate(input, *program.add_inputs());
  for (const auto& output : old.outputs()) Migrate(output, *program.add_outputs());
  program.add_arena()->mutable_bytes()->set_constant(old.arena_bytes());
  program.mutable_counter_bytes()->set_constant(old.counter_bytes());
  program.mutable_kernels()->Swap(old.mutable_kernels());
  for (const auto& launch : old.launches()) Migrate(launch, *program.add_steps()->add_variants());
  program.mutable_faults()->Swap(old.mutable_faults());
  if (old.has_report()) program.mutable_report()->Swap(old.mutable_report());
  return program;
}

}  // namespace cinn_like
