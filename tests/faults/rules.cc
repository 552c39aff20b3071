#include <csignal>
#include <fstream>
#include <optional>
#include <thread>

#include "core/base/status.h"
#include "core/disk/data_file.h"
#include "tests/faults/faults.h"

namespace kvdepot::faults {
namespace {

class RuledFile final : public WrappedFile {
 public:
  RuledFile(std::unique_ptr<disk::File> real, std::string folder, std::string name)
      : WrappedFile(std::move(real)), folder_(std::move(folder)), name_(std::move(name)) {}

  absl::Status Read(uint64_t offset, const Spans& to) override {
    KVDEPOT_ASSIGN_OR_RETURN(const Rule rule, Obey("read", offset, BytesIn(to)));
    if (rule.effect == "short") return EndHalfWay(&File::Read, offset, to);
    KVDEPOT_RETURN_IF_ERROR(real_->Read(offset, to));
    if (rule.effect == "flip") Flip(rule, offset, to);
    return absl::OkStatus();
  }

  absl::Status Write(uint64_t offset, const Spans& from) override {
    KVDEPOT_ASSIGN_OR_RETURN(const Rule rule, Obey("write", offset, BytesIn(from)));
    if (rule.effect == "short" || rule.effect == "kill") {
      absl::Status status = EndHalfWay(&File::Write, offset, from);
      if (rule.effect == "kill") raise(SIGKILL);
      return status;
    }
    if (rule.effect != "flip") return real_->Write(offset, from);
    disk::Blocks copy(BytesIn(from));
    Gather(from, copy.bytes().data());
    const Spans wrong = {copy.bytes().first(BytesIn(from))};
    Flip(rule, offset, wrong);
    return real_->Write(offset, wrong);
  }

  absl::Status Sync() override {
    KVDEPOT_RETURN_IF_ERROR(Obey("sync", 0, UINT64_MAX).status());
    return real_->Sync();
  }

  absl::Status Resize(uint64_t bytes) override {
    KVDEPOT_RETURN_IF_ERROR(Obey("resize", 0, bytes).status());
    return real_->Resize(bytes);
  }

 private:
  struct Rule {
    std::string effect;  // empty for none
    uint64_t begin = 0;
  };

  Rule Find(const char* wanted, uint64_t offset, uint64_t bytes) const {
    std::ifstream rules(folder_ + ".rules");
    std::string operation;
    std::string file;
    Rule rule;
    for (uint64_t end = 0; rules >> operation >> file >> rule.effect >> rule.begin >> end;) {
      if (operation == wanted && name_.starts_with(file) && offset < end &&
          rule.begin < offset + bytes) {
        return rule;
      }
    }
    return {};
  }

  // Sees to the effects that are the same for every operation.
  absl::StatusOr<Rule> Obey(const char* operation, uint64_t offset, uint64_t bytes) const {
    Rule rule = Find(operation, offset, bytes);
    if (!rule.effect.empty())
      std::ofstream(folder_ + ".hits", std::ios::app) << rule.effect << "\n";
    for (; rule.effect == "hang"; rule = Find(operation, offset, bytes)) {
      std::this_thread::sleep_for(std::chrono::milliseconds(2));
    }
    if (rule.effect == "eio") return absl::ErrnoToStatus(EIO, operation);
    if (rule.effect == "enospc") return absl::ErrnoToStatus(ENOSPC, operation);
    return rule;
  }

  absl::Status EndHalfWay(decltype(&File::Read) move, uint64_t offset, const Spans& memory) {
    const uint64_t half = RoundDown(BytesIn(memory) / 2, direct() ? kIoBlockBytes : 1);
    KVDEPOT_RETURN_IF_ERROR((*real_.*move)(offset, SubSpans(memory, 0, half)));
    return absl::DataLossError(name_ + " is cut short");
  }

  static void Flip(const Rule& rule, uint64_t offset, const Spans& memory) {
    SubSpans(memory, std::max(rule.begin, offset) - offset, 1).front().front() ^= std::byte{4};
  }

  const std::string folder_;
  const std::string name_;
};

class RuledFolder final : public WrappedFolder {
 public:
  using WrappedFolder::WrappedFolder;

  absl::StatusOr<std::unique_ptr<disk::File>> Open(const std::string& name,
                                                   Access access) override {
    KVDEPOT_ASSIGN_OR_RETURN(std::unique_ptr<disk::File> file, real_->Open(name, access));
    return std::make_unique<RuledFile>(std::move(file), path(), name);
  }
};

}  // namespace

std::unique_ptr<disk::Folder> WithRules(std::unique_ptr<disk::Folder> folder) {
  return std::make_unique<RuledFolder>(std::move(folder));
}

}  // namespace kvdepot::faults
