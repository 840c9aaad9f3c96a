#include "checkpoint/metal.h"

#include <algorithm>
#include <string>
#include <utility>

#include "base/error.h"
#include "checkpoint/file_checks.h"
#include "checkpoint/views.h"

namespace quern {
namespace {

struct SpecialToken {
  std::string_view spelling;
  size_t usual_slot;
  Uuid uuid;
};

constexpr std::array<SpecialToken, 12> kSpecialTokens{{
    {"<|startoftext|>", 0, {}},
    {"<|endoftext|>", 1, {}},
    {"<|untrusted|>", 2, make_uuid("07d7da55b3464cff8b377cefacf8a3e8")},
    {"<|end_untrusted|>", 3, make_uuid("f265bd9cc717469ea447920687d65d90")},
    {"<|return|>", 4, make_uuid("f799ff69199243c4a3d8d831f475dc75")},
    {"<|constrain|>", 5, make_uuid("c0bb14c7602249daad08792d67e8b470")},
    {"<|channel|>", 7, make_uuid("fd3dda11c8ab4033876ed93deb172c93")},
    {"<|start|>", 8, make_uuid("55a77c2f8a014c548ac2313bfc7e208d")},
    {"<|end|>", 9, make_uuid("fcac2f6d47054f6bb228642accac7238")},
    {"<|message|>", 10, make_uuid("16e40431f47f4b22b59b8b278fc30a54")},
    {"<|call|>", 14, make_uuid("1220f796e3884de5b487fe2eb5fe03c0")},
    {"<|refusal|>", 15, make_uuid("e15ba70228c44292ab8fffa434709128")},
}};

// OpenAI's converter leaves some slots unnamed; those tokens are taken to be at their usual ids.
std::vector<std::string> spell_special_tokens(const std::vector<Uuid>& slots) {
  std::vector<std::string> spellings(slots.size());
  for (const auto& [spelling, usual_slot, uuid] : kSpecialTokens) {
    const auto named = uuid == Uuid{} ? slots.end() : std::ranges::find(slots, uuid);
    if (named != slots.end()) {
      spellings[named - slots.begin()] = spelling;
    } else if (usual_slot < slots.size() && slots[usual_slot] == Uuid{}) {
      spellings[usual_slot] = spelling;
    }
  }
  return spellings;
}

// The limits keep every size that is computed from the header far from overflow.
void check_header(const MetalHeader& header, const std::string& source) {
  const auto require = [&](bool holds, std::string_view field, auto value, std::string_view rule) {
    if (!holds) fail(Fault::bad_input, "{}: {} is {}; expected {}", source, field, value, rule);
  };
  const auto require_count = [&](std::string_view field, uint32_t value, uint32_t most) {
    require(value >= 1 && value <= most, field, value, fmt::format("1 to {}", most));
  };
  require_count("the context", header.context, kLargestDimension);
  require_count("the layer count", header.layers, 1 << 10);
  require_count("the expert count", header.experts, 1 << 12);
  require_count("the head count", header.heads, 1 << 12);
  require_count("the KV head count", header.kv_heads, header.heads);
  require_count("the special token count", header.special_tokens, 1 << 16);
  require_count("the text token count", header.text_tokens, 1 << 22);
  require_count("the pattern's length", header.pattern_bytes, 1 << 16);
  for (const auto& [field, width] : {std::pair{"the hidden size", header.hidden},
                                     std::pair{"the expert width", header.expert_width}}) {
    require_count(field, width, 1 << 17);
    require(width % kRun == 0, field, width, "a multiple of 32");
  }
  require(header.head == 64, "the head size", header.head, "64, for which Q and K are scaled");
  require(header.inverse_factor > 0 && header.inverse_factor <= 1, "the RoPE interpolation scale",
          header.inverse_factor, "more than 0 and at most 1");
}

// Steps through the tensors in file order. They have no table: sizes alone place them.
class Walk {
 public:
  explicit Walk(const MetalHeader& header) : header_(header) {
    position_ = int64_t{sizeof(MetalHeader)} + int64_t{sizeof(Uuid)} * header.special_tokens +
                header.pattern_bytes + header.token_bytes;
    dense_section();
    for (uint32_t layer = 0; layer < header.layers; ++layer) expert_section(layer);
  }

  std::vector<Weight> weights(const std::shared_ptr<const MappedFile>& file) const {
    require_size(*file, position_);
    // With no table to check against, the length is the only evidence that the header is right.
    if (std::ssize(file->bytes()) > round_up(position_, kMetalSectionAlignment)) {
      fail(Fault::bad_input, "{} is damaged: it has {} bytes, but its header accounts for {}",
           file->path().string(), file->bytes().size(), position_);
    }
    const uint8_t* base = file->bytes().data();
    std::vector<Weight> weights;
    for (const Item& item : items_) {
      const bool packed = item.scales != 0;
      const Encoding encoding =
          packed ? Encoding{.type = Type::mxfp4, .exponent_excess = kMetalExponentExcess}
                 : Encoding{.type = Type::bf16};
      const Row start{base + item.codes, packed ? base + item.scales : nullptr};
      Weight weight = mapped_weight(item.name, encoding, item.shape, start, file);
      if (packed) {
        weight.codes.matrix_stride = weight.scales.matrix_stride = item.expert_stride;
      } else if (item.expert_stride != 0) {
        weight.codes.row_stride = item.expert_stride;
      }
      weights.push_back(std::move(weight));
    }
    return weights;
  }

 private:
  struct Item {
    std::string name;
    std::vector<int64_t> shape;
    int64_t codes = 0;
    int64_t scales = 0;
    int64_t expert_stride = 0;
  };

  int64_t place(int64_t bytes) {
    position_ = round_up(position_, kMetalItemAlignment) + bytes;
    return position_ - bytes;
  }

  void dense(std::string name, const std::vector<int64_t>& shape) {
    items_.push_back({std::move(name), shape, place(2 * saturating_product(shape))});
  }

  void dense_section() {
    const int64_t hidden = header_.hidden;
    const int64_t vocabulary = int64_t{header_.text_tokens} + header_.special_tokens;
    const int64_t q = int64_t{header_.heads} * header_.head;
    const int64_t qkv = q + int64_t{2} * header_.kv_heads * header_.head;
    position_ = round_up(position_, kMetalSectionAlignment);
    dense("embedding.weight", {vocabulary, hidden});
    for (uint32_t layer = 0; layer < header_.layers; ++layer) {
      const std::string block = fmt::format("block.{}.", layer);
      dense(block + "attn.norm.scale", {hidden});
      dense(block + "attn.qkv.weight", {qkv, hidden});
      dense(block + "attn.qkv.bias", {qkv});
      dense(block + "attn.sinks", {header_.heads});
      dense(block + "attn.out.weight", {hidden, q});
      dense(block + "attn.out.bias", {hidden});
      dense(block + "mlp.norm.scale", {hidden});
      dense(block + "mlp.gate.weight", {header_.experts, hidden});
      dense(block + "mlp.gate.bias", {header_.experts});
    }
    dense("norm.scale", {hidden});
    dense("unembedding.weight", {vocabulary, hidden});
  }

  // Places the first expert's codes, scales and bias.
  void projection(const std::string& stem, int64_t rows, int64_t columns) {
    const int64_t codes = place(rows * columns / 2);
    const int64_t scales = place(rows * columns / kRun);
    items_.push_back({stem + "_weight", {header_.experts, rows, columns}, codes, scales});
    items_.push_back({stem + "_bias", {header_.experts, rows}, place(2 * rows)});
  }

  void expert_section(uint32_t layer) {
    const int64_t start = position_ = round_up(position_, kMetalSectionAlignment);
    const size_t first = items_.size();
    projection(fmt::format("block.{}.mlp.mlp1", layer), int64_t{2} * header_.expert_width,
               header_.hidden);
    projection(fmt::format("block.{}.mlp.mlp2", layer), header_.hidden, header_.expert_width);
    const int64_t stride = round_up(position_ - start, kMetalItemAlignment);
    for (size_t i = first; i < items_.size(); ++i) items_[i].expert_stride = stride;
    position_ += (header_.experts - 1) * stride;
  }

  const MetalHeader& header_;
  int64_t position_ = 0;
  std::vector<Item> items_;
};

}  // namespace

MetalFile::MetalFile(const std::filesystem::path& path)
    : file_(std::make_shared<const MappedFile>(path)) {
  if (!is_metal(*file_)) refuse_foreign(*file_, "a gpt-oss Metal file");
  header_ = HeaderReader(*file_).read<MetalHeader>();
  const MetalHeader known;
  if (header_.magic != known.magic || header_.model != known.model ||
      header_.layout != known.layout || header_.tokenizer != known.tokenizer) {
    fail(Fault::unsupported, "{} has an unknown version or layout; expected GPT-OSS v1.0",
         path.string());
  }
  check_header(header_, path.string());
}

RankedVocabulary MetalFile::vocabulary() const {
  HeaderReader reader(*file_, sizeof(MetalHeader));
  std::vector<Uuid> slots(header_.special_tokens);
  for (Uuid& slot : slots) slot = reader.read<Uuid>();
  const std::string_view pattern = reader.take(header_.pattern_bytes);
  RankedVocabulary vocabulary{.pattern = std::string(pattern.substr(0, pattern.find('\0'))),
                              .special_tokens = spell_special_tokens(slots)};
  const int64_t end = reader.position() + header_.token_bytes;
  while (vocabulary.tokens.size() < header_.text_tokens && reader.position() < end) {
    vocabulary.tokens.emplace_back(reader.take(reader.read<uint16_t>()));
  }
  if (vocabulary.tokens.size() != header_.text_tokens || reader.position() != end) {
    fail(Fault::bad_input, "{} is damaged: its table of {} bytes does not hold {} tokens",
         file_->path().string(), header_.token_bytes, header_.text_tokens);
  }
  return vocabulary;
}

std::vector<Weight> MetalFile::weights() const {
  return Walk(header_).weights(file_);
}

bool is_metal(const MappedFile& file) {
  return file.text().starts_with("GPT-OSS ");
}

}  // namespace quern
