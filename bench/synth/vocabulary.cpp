#include "synth/vocabulary.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <functional>
#include <string_view>
#include <unordered_set>

namespace quern::synth {
namespace {

constexpr std::string_view kSpace = "▁";
constexpr std::string_view kLettersByFrequency = "etaoinshrdlcumwfgypbvkjxqz";

struct Piece {
  std::string text;
  double share = 0;
};

bool is_vowel(char letter) {
  return std::string_view("aeiouAEIOU").find(letter) != std::string_view::npos;
}

// Each letter is an eighth rarer than the one before it, and vowels and consonants tend to
// alternate.
void add_extensions(const Piece& stem, double least_share, std::vector<Piece>& pieces) {
  double frequency = 0.125;
  for (const char letter : kLettersByFrequency) {
    const bool alternates = is_vowel(letter) != is_vowel(stem.text.back());
    const Piece piece{stem.text + letter, stem.share * frequency * (alternates ? 1.4 : 0.6)};
    frequency *= 0.875;
    if (piece.share < least_share) continue;
    pieces.push_back(piece);
    add_extensions(piece, least_share, pieces);
  }
}

// A piece is less likely than its stem, so every token can be reached by merging.
std::vector<Piece> likeliest_pieces(size_t count) {
  std::vector<Piece> pieces;
  for (double least_share = 1e-3; pieces.size() < count; least_share /= 2) {
    pieces.clear();
    add_extensions({std::string(kSpace), 1}, least_share, pieces);
    for (double share = 0.03; const char letter : kLettersByFrequency) {
      add_extensions({{letter}, share}, least_share, pieces);
      const Piece capital{std::string(kSpace) + static_cast<char>(std::toupper(letter)), share / 4};
      pieces.push_back(capital);
      add_extensions(capital, least_share, pieces);
      share *= 0.875;
    }
  }
  std::ranges::stable_sort(pieces, std::greater(), &Piece::share);
  pieces.resize(count);
  return pieces;
}

}  // namespace

Vocabulary make_vocabulary(int size) {
  Vocabulary vocabulary{.tokens = {"<pad>", "<eos>", "<bos>", "<unk>"}};
  std::vector<std::string>& tokens = vocabulary.tokens;
  for (int byte = 0; byte < 256; ++byte) tokens.push_back(fmt::format("<0x{:02X}>", byte));
  tokens.emplace_back(kSpace);
  for (char symbol = '!'; symbol <= '~'; ++symbol) {
    if (symbol != '"' && symbol != '\\') tokens.push_back({symbol});
  }
  for (Piece& piece : likeliest_pieces(size - tokens.size())) {
    tokens.push_back(std::move(piece.text));
  }
  const std::unordered_set<std::string> known(tokens.begin(), tokens.end());
  for (int id = Vocabulary::kFirstText; id < size; ++id) {
    for (size_t cut = 1; cut < tokens[id].size(); ++cut) {
      std::pair merge(tokens[id].substr(0, cut), tokens[id].substr(cut));
      if (known.contains(merge.first) && known.contains(merge.second)) {
        vocabulary.merges.push_back(std::move(merge));
      }
    }
  }
  return vocabulary;
}

}  // namespace quern::synth
