// Says of rows that are left unsorted what their stable sort would. An element is known by its key,
// as op::WeightedSelect has them, so "before in the sorted row" is "has a lesser key".
#pragma once

#include <optional>

#include "absl/container/flat_hash_map.h"
#include "hlir/index_ops.h"

namespace cinn_like {

// As op::WeightedSelect has them.
Value KeysOf(Value ranks, Value positions);
Value NoKey(Builder& b);

// A value for each element has the rows' shape. One for each row, such as a key, has a last axis
// of 1.
class UnsortedRows {
 public:
  // Along the last axis of `x`, whose elements have at most 32 bits.
  UnsortedRows(Value x, Order order);

  Value values() const { return x_; }
  Value positions() const;
  Expr length() const { return x_.shape().back(); }
  // From any shape with one element for each row.
  Value ForEachRow(Value value) const;
  Value ForEachElement(Value of_rows) const;
  // How many op::WeightedSelect it has added.
  int selections() const { return selections_; }

  // The key of the element at this place in the sorted row. A value may lie before the row, which
  // gives the first key, or past it, which gives kNoKey.
  Value KeyAt(Expr place);
  Value KeyAt(Value place);
  // See op::WeightedSelect.
  Value KeyReaching(Value weights, Value limit, bool exceeds);
  // Among the elements that are `chosen`. With none, these are kNoKey and 0.
  Value LeastKey(Value chosen) const;
  Value GreatestKey(Value chosen) const;

  Value IsBefore(Value key) const { return Compare(ScalarOp::kLess, key); }
  Value IsUpTo(Value key) const { return Compare(ScalarOp::kLessEqual, key); }
  // `value` for the first `count` elements of the sorted row, and `otherwise` for the rest.
  Value WithinFirst(Expr count, Value value, Value otherwise);
  // The element of `data` that has this key. kNoKey is out of range.
  Value At(Value data, Value key) const;

 private:
  Value Keys() const { return KeysOf(ranks_, positions()); }
  Value Compare(ScalarOp of_positions, Value key) const;

  Builder& b_;
  const Value x_;
  const Value ranks_;
  int selections_ = 0;
  absl::flat_hash_map<Expr, Value> keys_at_;
};

// Whether the ops that make it prove that no element is below zero.
bool IsNeverNegative(Value x);

}  // namespace cinn_like
