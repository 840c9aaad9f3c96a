// Streams the answer to a question.
#include <iostream>
#include <quern/quern.hpp>

int main(int argc, char** argv) try {
  if (argc != 3) {
    std::cerr << "usage: ask MODEL QUESTION\n";
    return 2;
  }
  const quern::Model model(argv[1]);
  const quern::Sampler greedy = quern::Sampler().set(QUERN_TEMPERATURE, 0);
  const quern_message question =
      quern::sized(quern_message{.role = "user", .content = quern::str(argv[2])});

  const quern::Job job = model.chat({&question, 1}, {.sampler = greedy.get(), .max_tokens = 200});
  while (const auto event = job.next()) {
    if (event->kind == QUERN_EVENT_TEXT) std::cout << quern::view(event->text) << std::flush;
  }
  std::cout << '\n';
  std::cerr << job.result().token_count << " tokens on " << model.info().device << '\n';
} catch (const quern::Error& error) {
  std::cerr << "ask: " << error.what() << '\n';
  return 1;
}
