#include <charconv>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "engine/paint_order.h"
#include "media/picture_encoding.h"
#include "server/api/answer.h"
#include "server/api/base64.h"
#include "server/api/settings.h"

namespace quern::api {
namespace {

constexpr int kMostPreviews = 3;
constexpr float kStrongestGuidance = 100;

std::optional<PictureSize> read_size(const Field& field) {
  const std::string_view text = field.text_or("auto");
  if (text == "auto") return std::nullopt;
  const auto side = [&](std::string_view digits) {
    int pixels = 0;
    const char* end = std::from_chars(digits.data(), digits.data() + digits.size(), pixels).ptr;
    if (pixels <= 0 || end != digits.data() + digits.size()) {
      field.expected(R"(WIDTHxHEIGHT, as in "1024x768", or "auto")");
    }
    return pixels;
  };
  const size_t cross = text.find('x');
  return PictureSize{side(text.substr(0, cross)),
                     side(cross == std::string_view::npos ? "" : text.substr(cross + 1))};
}

/// "low", "medium", or "high" for all that ask for the model's best.
std::string_view read_quality(const Field& quality) {
  const std::string_view name =
      quality.one_of({"auto", "low", "medium", "high", "xhigh", "max", "standard", "hd"});
  return name == "low" ? "low" : name == "medium" ? "medium" : "high";
}

PaintingRequest read_request(const Field& body) {
  refuse_any_of(body, {"style", "complexity", "frame_count", "frame_duration_ms", "svg"});
  body["background"].one_of({"auto", "opaque"});
  const std::string_view quality = read_quality(body["quality"]);
  const int previews = body["partial_images"].optional_integer(0, kMostPreviews).value_or(0);
  return {.model = std::string(body["model"].text_or("")),
          .prompt = std::string(body["prompt"].text()),
          .negative_prompt = body["negative_prompt"].optional_text(),
          .pictures = body["n"].optional_integer(1, PaintingRequest::kMostPictures).value_or(1),
          .size = read_size(body["size"]),
          .steps = body["steps"].optional_integer(1),
          .share_of_steps = quality == "low"      ? 0.5F
                            : quality == "medium" ? 0.75F
                                                  : 1,
          .guidance = body["guidance_scale"].optional_number(0, kStrongestGuidance),
          .seed = body["seed"].optional_bits(),
          .previews = body["stream"].flag_or(false) ? previews : 0};
}

class ImageAnswer final : public JobAnswer<PaintingUpdate, Pictures> {
 public:
  ImageAnswer(const Call& call, const Field& body)
      : JobAnswer(call, body["stream"].flag_or(false)),
        format_(body["output_format"].one_of({"png", "jpeg", "webp"})),
        quality_(read_quality(body["quality"])),
        as_url_(body["response_format"].one_of({"b64_json", "url"}) == "url"),
        tells_progress_(body["progress"].flag_or(false)),
        encoding_{.format = *picture_format_named(format_)} {
    if (const auto level = body["output_compression"].optional_integer(0, 100)) {
      encoding_.quality = *level;
    }
  }

 private:
  void on_update(const PaintingUpdate& update) override {
    if (streamed() && tells_progress_) {
      send_typed("image_generation.progress", JsonObject()
                                                  .add("index", update.picture)
                                                  .add("step", update.step)
                                                  .add("steps", update.steps));
    }
    if (!update.preview) return;
    if (update.picture != previewed_picture_) previews_ = 0;
    previewed_picture_ = update.picture;
    send_typed("image_generation.partial_image",
               event_json(*update.preview, update.picture).add("partial_image_index", previews_++));
  }

  void on_done(const Pictures& painting) override {
    std::vector<JsonObject> data;
    for (int index = 0; index < std::ssize(painting.pictures); ++index) {
      const Picture& picture = painting.pictures[index];
      const uint64_t seed = painting.seed + index;
      encoding_.notes = {{kSettingsKeyword, painting.settings[index]}};
      if (streamed()) {
        send_typed("image_generation.completed",
                   event_json(picture, index).add("seed", seed).add("usage", usage_json()));
      } else {
        data.push_back(picture_json(picture).add("seed", seed));
      }
    }
    if (streamed()) return close_stream();
    send(JsonObject()
             .add("created", created_)
             .add("data", data)
             .add_all(description(painting.pictures.front()))
             .add("usage", usage_json())
             .text());
  }

  std::string base64_of(const Picture& picture) const {
    return encode_base64(encode_picture(picture, encoding_));
  }

  JsonObject picture_json(const Picture& picture) const {
    if (!as_url_) return JsonObject().add("b64_json", base64_of(picture));
    return JsonObject().add("url",
                            fmt::format("data:image/{};base64,{}", format_, base64_of(picture)));
  }

  JsonObject description(const Picture& picture) const {
    return JsonObject()
        .add("size", to_string(picture.size))
        .add("output_format", format_)
        .add("quality", quality_)
        .add("background", "opaque");
  }

  JsonObject event_json(const Picture& picture, int index) const {
    return description(picture)
        .add("created_at", created_)
        .add("index", index)
        .add("b64_json", base64_of(picture));
  }

  JsonObject usage_json() const {
    return JsonObject()
        .add("input_tokens", prompt_tokens())
        .add("input_tokens_details",
             JsonObject().add("text_tokens", prompt_tokens()).add("image_tokens", 0))
        .add("output_tokens", 0)
        .add("total_tokens", prompt_tokens());
  }

  std::string format_;
  std::string_view quality_;
  bool as_url_;
  bool tells_progress_;
  PictureEncoding encoding_;
  int64_t created_ = unix_time();
  int previewed_picture_ = 0;
  int previews_ = 0;  // of that picture
};

}  // namespace

void image_generations(const Call& call, const Field& body) {
  const auto answer = std::make_shared<ImageAnswer>(call, body);
  answer->follow(call.service.paint(read_request(body)));
}

}  // namespace quern::api
