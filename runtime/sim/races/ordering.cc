#include "runtime/sim/races/ordering.h"

#include <algorithm>
#include <iterator>
#include <mutex>

namespace cinn_like::sim {

void Knowledge::Add(Prefix prefix) {
  for (Prefix& known : prefixes_) {
    if (known.channel == prefix.channel && known.reach == prefix.reach) {
      known.length = std::max(known.length, prefix.length);
      return;
    }
  }
  prefixes_.push_back(prefix);
}

void Knowledge::Join(const Knowledge& other, Reach reach) {
  for (const Prefix& prefix : other.prefixes_) {
    Add({prefix.channel, prefix.length, std::min(prefix.reach, reach)});
  }
}

bool Knowledge::Covers(Stamp access, Reach needed) const {
  return std::any_of(prefixes_.rbegin(), prefixes_.rend(), [&](const Prefix& prefix) {
    return prefix.reach >= needed && prefix.channel->Covers(access, prefix.length, needed);
  });
}

bool Knowledge::Includes(Completion completion) const {
  return std::ranges::any_of(prefixes_, [&](const Prefix& prefix) {
    return prefix.channel == completion.channel && prefix.length > completion.position;
  });
}

Knowledge Knowledge::Through(Completion completion) {
  Knowledge knowledge;
  knowledge.Add({completion.channel, completion.position + 1, Reach::kBlock});
  return knowledge;
}

bool Release::Covers(Stamp access) const {
  uint32_t epoch = block_epoch;
  if (access.thread() / kLanes == warp) {
    const bool own = (lanes & kLaneBit[access.thread() % kLanes]) != 0;
    epoch = std::max(epoch, own ? lane_epoch : warp_epoch);
  }
  return access.epoch() < epoch;
}

void Channel::Publish(const Release& release, const Knowledge& known) {
  const std::unique_lock lock(mutex_);
  std::vector<Entry>& entries = by_block_[release.block];
  const uint32_t horizon = entries.empty() ? 0 : entries.back().horizon;
  entries.push_back({length_++, release, std::max(horizon, release.lane_epoch)});
  inherited_.Join(known, release.reach);
}

Knowledge Channel::Observe() const {
  Knowledge knowledge = inherited_;
  knowledge.Add({this, length_, Reach::kDevice});
  return knowledge;
}

bool Channel::Covers(Stamp access, int64_t length, Reach needed) const {
  const std::shared_lock lock(mutex_);
  const auto entries = by_block_.find(access.block());
  if (entries == by_block_.end()) return false;
  for (auto entry = entries->second.rbegin();
       entry != entries->second.rend() && access.epoch() < entry->horizon; ++entry) {
    if (entry->position < length && entry->release.reach >= needed && entry->release.Covers(access))
      return true;
  }
  return false;
}

Channel* Channels::Find(const void* place, uint32_t variant) const {
  const auto found = current_.find({place, variant});
  return found == current_.end() ? nullptr : found->second;
}

Channel& Channels::Get(const void* place, uint32_t variant) {
  Channel*& channel = current_[{place, variant}];
  if (channel == nullptr) channel = all_.emplace_back(std::make_unique<Channel>()).get();
  return *channel;
}

void Channels::Retain(Channels&& other) { std::ranges::move(other.all_, std::back_inserter(all_)); }

void Ordering::Start(uint32_t block, int cluster_size) {
  *this = {};
  block_ = block;
  cluster_size_ = cluster_size;
  clock_ = 1;
}

bool Ordering::Synchronized(Stamp earlier, Stamp now) const {
  const int warp = now.thread() / kLanes;
  if (Distance(earlier, now) == 1 && earlier.epoch() < warp_epochs_[warp]) return true;

  Reach needed = Reach::kDevice;
  if (earlier.block() / cluster_size_ == block_ / cluster_size_) needed = Reach::kCluster;
  if (earlier.block() == block_) needed = Reach::kBlock;
  // Two strong accesses that reach each other are atomic, and need no order.
  if (earlier.reach() >= needed && now.reach() >= needed) return true;

  if (block_known_.Covers(earlier, needed)) return true;
  const auto of_warp = warp_known_.find(warp);
  if (of_warp != warp_known_.end() && of_warp->second.Covers(earlier, needed)) return true;
  const auto own = threads_.find(now.thread());
  return own != threads_.end() && own->second.known.Covers(earlier, needed);
}

Release Ordering::ReleaseBy(int warp, LaneMask lanes, Reach reach) const {
  return {block_, warp, lanes, clock_, warp_epochs_[warp], block_epoch_, reach};
}

Knowledge Ordering::KnownTo(int warp, LaneMask lanes) const {
  Knowledge known = block_known_;
  if (const auto of_warp = warp_known_.find(warp); of_warp != warp_known_.end()) {
    known.Join(of_warp->second);
  }
  for (auto thread = threads_.lower_bound(warp * kLanes);
       thread != threads_.end() && thread->first / kLanes == warp; ++thread) {
    if ((lanes & kLaneBit[thread->first % kLanes]) != 0) known.Join(thread->second.known);
  }
  return known;
}

bool Ordering::WarpFollows(int warp, Completion completion) const {
  if (block_known_.Includes(completion)) return true;
  const auto of_warp = warp_known_.find(warp);
  return of_warp != warp_known_.end() && of_warp->second.Includes(completion);
}

bool Ordering::ThreadFollows(int thread, Completion completion) const {
  const auto own = threads_.find(thread);
  if (own != threads_.end() && own->second.known.Includes(completion)) return true;
  return WarpFollows(thread / kLanes, completion);
}

void Ordering::ProxyFence(int warp, LaneMask lanes) {
  ++clock_;
  proxy_fences_.push_back({ReleaseBy(warp, lanes, Reach::kBlock), KnownTo(warp, lanes)});
}

bool Ordering::ProxyFenced(Stamp write, Stamp now) const {
  const bool local = write.block() == block_;
  for (auto fence = proxy_fences_.rbegin(); fence != proxy_fences_.rend(); ++fence) {
    const Release& release = fence->release;
    if (local && release.lane_epoch <= write.epoch()) break;
    if (!(local && release.Covers(write)) && !fence->known.Covers(write, Reach::kBlock)) continue;
    const Stamp first(block_, static_cast<uint64_t>(release.warp) * kLanes, release.lane_epoch, {});
    for (const int lane : LanesOf(release.lanes)) {
      if (!Races(first.InLane(lane), now)) return true;
    }
  }
  return false;
}

void Ordering::BlockBarrier() {
  block_epoch_ = ++clock_;
  for (const auto& [warp, known] : warp_known_) block_known_.Join(known);
  warp_known_.clear();
  for (auto& [index, thread] : threads_) block_known_.Join(std::exchange(thread.known, {}));
}

void Ordering::WarpBarrier(int warp) {
  warp_epochs_[warp] = ++clock_;
  if (!threads_.empty()) warp_known_[warp] = KnownTo(warp, kAllLanes);
}

void Ordering::Publish(Channel& channel, int warp, LaneMask lanes, Reach reach) {
  ++clock_;
  channel.Publish(ReleaseBy(warp, lanes, reach), KnownTo(warp, lanes));
}

void Ordering::Acquire(const Knowledge& knowledge, int warp, LaneMask lanes, bool whole_warp) {
  if (whole_warp) return warp_known_[warp].Join(knowledge);
  for (const int lane : LanesOf(lanes)) threads_[warp * kLanes + lane].known.Join(knowledge);
}

void Ordering::Fence(int warp, LaneMask lanes, const Access& fence) {
  ++clock_;
  for (const int lane : LanesOf(lanes)) {
    Thread& thread = threads_[warp * kLanes + lane];
    if (fence.acquire) thread.known.Join(thread.observed, fence.reach);
    if (!fence.release) continue;
    thread.fence = ReleaseBy(warp, kLaneBit[lane], fence.reach);
    thread.known_at_fence = KnownTo(warp, kLaneBit[lane]);
  }
}

void Ordering::StrongRead(int thread, const Access& access, const Channels& channels,
                          const void* place) {
  const Channel* channel = channels.Find(place);
  if (channel == nullptr) return;
  Thread& state = threads_[thread];
  (access.acquire ? state.known : state.observed).Join(channel->Observe(), access.reach);
}

void Ordering::StrongWrite(int thread, const Access& access, Channels& channels,
                           const void* place) {
  if (access.update == nullptr) channels.Restart(place);
  if (access.release) {
    return Publish(channels.Get(place), thread / kLanes, kLaneBit[thread % kLanes], access.reach);
  }
  const auto state = threads_.find(thread);
  if (state == threads_.end()) return;
  if (std::optional<Release> release = state->second.fence) {
    release->reach = std::min(release->reach, access.reach);
    channels.Get(place).Publish(*release, state->second.known_at_fence);
  }
}

}  // namespace cinn_like::sim
