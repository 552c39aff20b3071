// Seeded traffic of different kinds, for the tests and benchmarks of the policy.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <map>
#include <random>
#include <vector>

namespace kvdepot {

class Workloads {
 public:
  // One number for each chunk.
  using Blocks = std::vector<uint32_t>;
  using Requests = std::vector<Blocks>;

  explicit Workloads(uint32_t seed) : random_(seed) {}

  // Documents of skewed popularity, each followed by a question that is never asked again.
  Requests Zipf(size_t count, size_t documents) {
    Requests shared;
    std::vector<double> weights;
    while (shared.size() < documents) {
      shared.push_back(After({}, 2, 30));
      weights.push_back(1.0 / static_cast<double>(shared.size()));
    }
    std::discrete_distribution<size_t> pick(weights.begin(), weights.end());
    Requests requests;
    while (requests.size() < count) requests.push_back(After(shared[pick(random_)], 0, 3));
    return requests;
  }

  // Conversations behind a few system prompts. Most end after one turn; the rest pause for about
  // `pause` requests, and are the likelier to go on the longer they have.
  Requests Chats(size_t count, double pause) {
    const Requests system = {After({}, 1, 4), After({}, 1, 4), After({}, 1, 4)};
    std::lognormal_distribution<double> wait(std::log(pause), 0.7);
    std::multimap<double, Blocks> paused;
    Requests requests;
    while (requests.size() < count) {
      const auto now = static_cast<double>(requests.size());
      const bool resumes = !paused.empty() && paused.begin()->first <= now;
      requests.push_back(resumes ? After(paused.extract(paused.begin()).mapped(), 0, 3)
                                 : After(system[Between(0, 2)], 2, 24));
      if (Between(1, 100) <= (resumes ? 70 : 30))
        paused.emplace(now + wait(random_), requests.back());
    }
    return requests;
  }

  // The same documents again and again, in order.
  Requests Cycle(size_t count, size_t documents) {
    Requests requests;
    for (size_t i = 0; i < count; ++i) {
      requests.push_back(i < documents ? After({}, 10, 30) : requests[i - documents]);
    }
    return requests;
  }

  // Only how recently a prompt was used says anything, so LRU is the best there is.
  Requests Recency(size_t count, double usual_depth) {
    std::exponential_distribution<double> depths(1 / usual_depth);
    Requests stack;
    Requests requests;
    while (requests.size() < count) {
      const auto depth = static_cast<ptrdiff_t>(depths(random_));
      if (depth < std::ssize(stack) && Between(1, 100) <= 80) {
        std::rotate(stack.end() - depth - 1, stack.end() - depth, stack.end());
      } else {
        stack.push_back(After({}, 4, 28));
      }
      requests.push_back(stack.back());
    }
    return requests;
  }

  // `prefix` and then some new chunks.
  Blocks After(Blocks prefix, uint32_t least, uint32_t most) {
    for (uint32_t n = Between(least, most); n > 0; --n) prefix.push_back(next_++);
    return prefix;
  }

 private:
  uint32_t Between(uint32_t least, uint32_t most) {
    return least + (random_() % (most - least + 1));
  }

  std::mt19937 random_;
  uint32_t next_ = 0;
};

}  // namespace kvdepot
