#include <algorithm>

#include "cli/options/common.h"
#include "cli/options/describe.h"

namespace quern::cli {
namespace {

void add_access(const Arguments& args, ServeCommand& serve) {
  const Option key =
      args.value("--api-key", "KEY",
                 "Clients must send this (default: QUERN_API_KEY, if it is set)", [&](FlagValue v) {
                   if (v.text.empty()) v.refuse("a key");
                   serve.access.api_key = v.text;
                 });
  args.text("--api-key-file", "FILE", "The same, out of sight of other users", serve.api_key_file)
      .excludes(key);
  args.value("--allow-host", "NAME", "Another name that clients reach the server by, or *",
             [&](FlagValue v) { serve.access.hosts.emplace_back(v.text); });
  args.value("--allow-origin", "URL", "A site whose pages may call the server, or *",
             [&](FlagValue v) {
               if (v.text != "*" && (std::ranges::count(v.text, '/') != 2)) {
                 v.refuse("* or an origin such as http://localhost:3000, with no path");
               }
               serve.access.origins.emplace_back(v.text);
             });
  args.flag("--allow-urls", "Fetch the media that requests name by URL, from public hosts",
            serve.allow_urls);
  args.flag("--allow-private-urls", "The same from any host, this one and its networks included",
            serve.allow_private_urls);
  args.value("--allow-files", "FOLDER", "Read the media that requests name within this folder",
             [&](FlagValue v) { serve.api.allow_files.emplace_back(v.text); });
}

void add_limits(const Arguments& args, ServeCommand& serve) {
  args.value("--streams", "N", "Replies that each model writes at once (default: 64)",
             [&](FlagValue v) { serve.service.streams = v.count(1, kMostStreams); });
  args.value("--queue", "N", "Further requests that may wait for each model (default: 256)",
             [&](FlagValue v) { serve.service.queue = v.count(0); });
  args.value("--max-body", "SIZE", "The largest request (default: 64MB)",
             [&](FlagValue v) { serve.limits.body_bytes = v.bytes(); });
  args.value("--max-audio", "SECONDS", "The longest recording to transcribe (default: 1800)",
             [&](FlagValue v) { serve.service.audio_seconds = v.count(1); });
  args.value("--max-connections", "N", "Open at once (default: 512)",
             [&](FlagValue v) { serve.limits.connections = v.count(1); });
  args.value("--drain", "SECONDS", "For requests to end after SIGTERM or Ctrl-C (default: 30)",
             [&](FlagValue v) { serve.limits.drain = std::chrono::seconds(v.count(0)); });
}

}  // namespace

void describe(const Arguments& args, ServeCommand& serve) {
  constexpr int kLastPort = 65535;
  args.rest("MODEL", "One or more, of any kind: folders, files or hub names",
            [&](FlagValue v) { serve.models.emplace_back(v.text); });
  args.text("--host", "ADDRESS", "Where to listen (default: 127.0.0.1)", serve.host);
  args.value("--port", "N", "0 takes any that is free (default: 8080)",
             [&](FlagValue v) { serve.port = v.count(0, kLastPort); });
  args.value("--alias", "NAME[=MODEL]",
             "Another name for a model, by default the first; a final * matches any ending",
             [&](FlagValue v) {
               const size_t equals = v.text.find('=');
               if (equals == 0 || v.text.empty()) v.refuse("NAME or NAME=MODEL");
               serve.aliases.push_back({std::string(v.text.substr(0, equals))});
               if (equals < v.text.size()) serve.aliases.back().model = v.text.substr(equals + 1);
             });
  args.flag("--no-prefix-cache", "Compute every prompt from its start", serve.no_prefix_cache);
  args.flag("--quiet", "Log no line for each request", serve.quiet);
  add_image_tokens(args, "280, and 560 for high detail", serve.loading);
  add_loading(args, serve.loading);
  add_pipeline(args, serve.loading);
  add_access(args.in_group("ACCESS"), serve);
  add_limits(args.in_group("LIMITS"), serve);
}

}  // namespace quern::cli
