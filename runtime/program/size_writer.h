// Writes Exprs down as a program's sizes.
#pragma once

#include <cstdint>
#include <tuple>

#include "absl/container/flat_hash_map.h"
#include "hlir/expr.h"
#include "proto/program.pb.h"

namespace cinn_like {

// Adds formulas to a program, each once, and a dimension for each symbol as it is first met. Keep
// one writer for a program. Symbols are a model's dimensions, with distinct names, and no indices.
class SizeWriter {
 public:
  explicit SizeWriter(proto::Program* program) : program_(program) {}

  // An Expr that is not valid gives a size that has no value.
  proto::Size operator()(Expr expr);

 private:
  // These return a formula's number.
  int32_t Write(const Atom* atom);
  int32_t WriteDimension(const Atom& symbol);
  int32_t Apply(proto::Formula::Op op, const proto::Size& a, const proto::Size& b);

  proto::Program* program_;
  absl::flat_hash_map<const Atom*, int32_t> atoms_;
  absl::flat_hash_map<std::tuple<int, int64_t, int32_t, int64_t, int32_t>, int32_t> formulas_;
};

}  // namespace cinn_like
