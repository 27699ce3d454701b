// Writes what only matmul launches have into a program: tensor maps and library calls.
#pragma once

#include <vector>

#include "passes/lower.h"
#include "runtime/program/size_writer.h"

namespace cinn_like {

void WriteTensorMap(const kir::TensorMap& map, DType dtype, SizeWriter& size,
                    proto::TensorMap& written);

// `tensors` are those of the launch's first arguments.
void WriteLibraryCall(const LibraryCall& call, const std::vector<NodeId>& tensors, SizeWriter& size,
                      proto::MatmulCall& written);

}  // namespace cinn_like
