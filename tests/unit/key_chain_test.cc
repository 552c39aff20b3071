#include "core/keys/key_chain.h"

#include <gtest/gtest.h>

#include "tests/unit/fixtures.h"

namespace kvdepot {
namespace {

const KeySpace kSpace{.root = {.high = 1, .low = 2}, .chunk_size = 4};

TEST(KeyChain, ChangedTokenChangesItsChunkAndAllLaterOnes) {
  std::vector<uint32_t> tokens = Count(12);
  const KeyChain before(kSpace, {.tokens = tokens});
  tokens[5] = 99;
  const KeyChain after(kSpace, {.tokens = tokens});
  EXPECT_EQ(before.KeyOf(0, 4), after.KeyOf(0, 4));
  EXPECT_EQ(before.KeyOf(1, 1), after.KeyOf(1, 1));
  EXPECT_NE(before.KeyOf(1, 2), after.KeyOf(1, 2));
  EXPECT_NE(before.KeyOf(2, 4), after.KeyOf(2, 4));
}

TEST(KeyChain, MediaEntersAtItsPositionWhateverTheOrderGiven) {
  const std::vector<uint32_t> tokens = Count(12);
  const KeyChain plain(kSpace, {.tokens = tokens});
  const KeyChain media(kSpace, {.tokens = tokens, .media = {{6, "cat"}, {9, "dog"}}});
  const KeyChain reversed(kSpace, {.tokens = tokens, .media = {{9, "dog"}, {6, "cat"}}});
  EXPECT_EQ(plain.KeyOf(1, 2), media.KeyOf(1, 2));
  EXPECT_NE(plain.KeyOf(1, 3), media.KeyOf(1, 3));
  EXPECT_EQ(media.KeyOf(2, 4), reversed.KeyOf(2, 4));
}

TEST(KeyChain, KeysOfManyLengthsEqualThoseOfShorterPrompts) {
  const std::vector<uint32_t> tokens = Count(8);
  const std::vector<Media> media = {{5, "cat"}};
  const KeyChain::Keys keys =
      KeyChain(kSpace, {.tokens = tokens, .media = media}).KeysOf(1, Count(3, 1));
  for (uint32_t length = 1; length <= 3; ++length) {
    const KeyChain shorter(kSpace, {.tokens = std::span(tokens).first(4 + length), .media = media});
    EXPECT_EQ(keys[length - 1], shorter.KeyOf(1, length));
  }
}

TEST(KeyChain, TextCannotMoveFromOneFieldToTheNext) {
  EXPECT_NE(KeyChain(kSpace, {.tokens = {}, .salt = "ab", .adapter = "c"}).parent(0),
            KeyChain(kSpace, {.tokens = {}, .salt = "a", .adapter = "bc"}).parent(0));
}

}  // namespace
}  // namespace kvdepot
