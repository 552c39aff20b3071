#include "core/redis/redis_tier.h"

#include <algorithm>
#include <atomic>
#include <mutex>

#include "absl/container/flat_hash_set.h"
#include "core/base/status.h"
#include "core/redis/chunks.h"

namespace kvdepot::redis {
namespace {

// How long a chunk that the server was seen to have is not asked about again before a write. It is
// short, since asking is also what keeps a prefix's head from being evicted there.
constexpr auto kKnownTime = std::chrono::seconds(1);

class SharedChunk final : public TierChunk {
 public:
  SharedChunk(Chunks& chunks, const ChunkName& name, Manifest manifest, std::string upload = {})
      : chunks_(chunks), name_(name), manifest_(std::move(manifest)), upload_(std::move(upload)) {}

  const ChunkName& name() const override { return name_; }
  const ChunkShape& shape() const override { return manifest_.shape; }
  // Empty unless it has just been uploaded.
  const std::string& upload() const { return upload_; }

  absl::Status Read(LayerRange layers, const Spans& to) override {
    absl::Status status = chunks_.Read(name_, manifest_, layers, to);
    if (absl::IsDataLoss(status) && !lost_.exchange(true)) chunks_.Discard(name_);
    return status;
  }

 private:
  Chunks& chunks_;
  const ChunkName name_;
  const Manifest manifest_;
  const std::string upload_;
  std::atomic<bool> lost_ = false;
};

class RedisTier final : public SharedBackend {
 public:
  explicit RedisTier(Options options)
      : name_("the shared tier"),
        lookup_timeout_(options.lookup_timeout),
        // A check may have to connect first.
        topology_(std::move(options.address), 2 * options.lookup_timeout),
        chunks_(topology_, KeyNames(options.name_space)) {}

  const std::string& name() const override { return name_; }

  Usage usage() const override {
    Usage usage{.location = topology_.address().ToString(), .damaged_chunks = chunks_.discarded()};
    const std::lock_guard lock(mutex_);
    usage.unsynced_chunks = uploads_.size() + renaming_;
    return usage;
  }

  Reach reach() const override {
    const std::shared_ptr<const Topology::Map> map = topology_.map();
    const auto up = std::ranges::count(map->primaries, Node::State::kUp, &Node::state);
    return {.nodes = static_cast<uint32_t>(map->primaries.size()),
            .serving_nodes = static_cast<uint32_t>(up),
            .whole = map->complete && std::cmp_equal(up, map->primaries.size()),
            .late_lookups = late_lookups_,
            .skipped_bytes = skipped_bytes_,
            .last_error = topology_.last_error()};
  }

  bool reachable() const override { return topology_.any_up(); }
  bool Accepts(const ChunkShape& /*shape*/) const override { return reachable(); }

  std::vector<std::shared_ptr<TierChunk>> Seek(std::span<const ChunkName> names) override {
    std::vector<std::shared_ptr<TierChunk>> found;
    if (names.empty() || IsBeingCleared(names.front().model)) return found;
    const Deadline deadline = Clock::now() + lookup_timeout_;
    Chunks::Answer answer = chunks_.Ask(names, Purpose::kLookup, deadline);
    if (absl::IsDeadlineExceeded(answer.status)) ++late_lookups_;
    for (size_t i = 0; i < names.size(); ++i) {
      std::optional<Manifest>& manifest = answer.manifests[i];
      found.push_back(manifest
                          ? std::make_shared<SharedChunk>(chunks_, names[i], *std::move(manifest))
                          : nullptr);
    }
    return found;
  }

  absl::StatusOr<std::shared_ptr<TierChunk>> Write(const WriteOrder& order) override {
    KVDEPOT_ASSIGN_OR_RETURN(const bool there, IsThere(order.name));
    std::string upload;
    if (there) {
      skipped_bytes_ += order.shape.Bytes();
    } else {
      KVDEPOT_ASSIGN_OR_RETURN(upload, chunks_.Upload(order));
    }
    return std::make_shared<SharedChunk>(chunks_, order.name, Manifest{order.shape, {}}, upload);
  }

  void Publish(TierChunk& written) override {
    const std::string& upload = static_cast<SharedChunk&>(written).upload();
    const std::lock_guard lock(mutex_);
    if (upload.empty()) return;
    uploads_.push_back({written.name(), upload});
    known_.insert(written.name().key);
  }

  std::vector<Key> Forget(std::optional<ModelTag> model) override {
    const std::lock_guard lock(mutex_);
    std::erase_if(uploads_, [&](const auto& one) { return !model || one.name.model == *model; });
    known_.clear();
    // The first may be under way already.
    if (clears_.size() < 2 ||
        std::find(clears_.begin() + 1, clears_.end(), model) == clears_.end()) {
      clears_.push_back(model);
    }
    return {};
  }

  absl::Status Sync(bool /*last*/) override {
    std::unique_lock lock(mutex_);
    while (!clears_.empty()) {
      const std::optional<ModelTag> model = clears_.front();
      lock.unlock();
      const absl::Status status = chunks_.Clear(model);
      lock.lock();
      if (!status.ok()) {
        // They would pile up, and their uploads expire anyway.
        std::erase_if(uploads_, [&](const auto& one) { return Clearing(one.name.model); });
        Rename(lock);
        return status;
      }
      clears_.erase(clears_.begin());
    }
    Rename(lock);
    return absl::OkStatus();
  }

 private:
  // A chunk that does not make it is only a miss.
  void Rename(std::unique_lock<std::mutex>& lock) {
    const std::vector<Chunks::Uploaded> uploads = std::exchange(uploads_, {});
    renaming_ = uploads.size();
    lock.unlock();
    const absl::Status status = chunks_.Rename(uploads);
    lock.lock();
    renaming_ = 0;
    if (!status.ok()) known_.clear();
  }

  absl::StatusOr<bool> IsThere(const ChunkName& name) {
    std::unique_lock lock(mutex_);
    if (Clearing(name.model)) return false;
    const uint64_t discarded = chunks_.discarded();
    if (std::exchange(discarded_, discarded) != discarded || Clock::now() >= known_until_) {
      known_.clear();
      known_until_ = Clock::now() + kKnownTime;
    }
    if (known_.contains(name.key)) return true;
    lock.unlock();
    KVDEPOT_ASSIGN_OR_RETURN(const bool there, chunks_.Has(name));
    lock.lock();
    if (there && !Clearing(name.model)) known_.insert(name.key);
    return there;
  }

  bool IsBeingCleared(ModelTag model) const {
    const std::lock_guard lock(mutex_);
    return Clearing(model);
  }

  // Needs the lock.
  bool Clearing(ModelTag model) const {
    return std::ranges::any_of(clears_, [&](auto clear) { return clear.value_or(model) == model; });
  }

  const std::string name_;
  const Duration lookup_timeout_;
  Topology topology_;
  Chunks chunks_;
  std::atomic<uint64_t> late_lookups_ = 0;
  std::atomic<uint64_t> skipped_bytes_ = 0;

  mutable std::mutex mutex_;  // no other is taken under it
  // For the next sync: first the clears, then the uploads that came after them.
  std::vector<std::optional<ModelTag>> clears_;
  std::vector<Chunks::Uploaded> uploads_;
  uint64_t renaming_ = 0;
  absl::flat_hash_set<Key> known_;
  Deadline known_until_;
  uint64_t discarded_ = 0;
};

}  // namespace

std::unique_ptr<SharedBackend> OpenTier(Options options) {
  return std::make_unique<RedisTier>(std::move(options));
}

}  // namespace kvdepot::redis
