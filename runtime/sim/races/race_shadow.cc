#include "runtime/sim/races/race_shadow.h"

#include <thread>

namespace cinn_like::sim {
namespace {

// Splits each cell into 1 << steps equal ones.
template <typename Cell>
void Refine(std::vector<Cell>& cells, int steps) {
  cells.resize(cells.size() << steps);
  for (size_t i = cells.size(); i-- > 0;) cells[i] = cells[i >> steps];
}

}  // namespace

void RaceShadow::Reset() {
  for (Page& page : pages_) {
    page.shift = std::countr_zero(kPageBytes);
    page.writes.clear();
    page.reads.clear();
  }
}

void RaceShadow::Cursor::Open(uint64_t page_index, bool writing) {
  Unlock();
  page_index_ = page_index;
  page_ = &shadow_->pages_[page_index];
  while (page_->locked.test_and_set(std::memory_order_acquire)) std::this_thread::yield();
  if (page_->shift > shift_) {
    Refine(page_->writes, page_->shift - shift_);
    Refine(page_->reads, page_->shift - shift_);
    page_->shift = shift_;
  }
  if (writing) {
    page_->writes.resize(kPageBytes >> page_->shift);
  } else {
    page_->reads.resize(kPageBytes >> page_->shift);
  }
}

}  // namespace cinn_like::sim
