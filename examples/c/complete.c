/* Continues a text, one token at a time.
 *
 *   cc complete.c $(pkg-config --cflags --libs quern) -o complete
 *   ./complete HuggingFaceTB/SmolLM2-135M-Instruct "The capital of France is"
 */
#include <quern/quern.h>
#include <stdio.h>
#include <stdlib.h>

static void check(quern_status status) {
  if (status == QUERN_OK) return;
  fprintf(stderr, "complete: %s\n", quern_last_error());
  exit(1);
}

int main(int argc, char** argv) {
  if (argc != 3) {
    fputs("usage: complete MODEL TEXT\n", stderr);
    return 2;
  }
  quern_model* model;
  quern_tokenizer* tokenizer;
  quern_context* context;
  quern_sampler* sampler;
  quern_model_options options = {.size = sizeof options, .streams = 1};
  check(quern_model_open(argv[1], &options, &model));
  check(quern_model_tokenizer(model, &tokenizer));
  check(quern_context_create(model, NULL, &context));
  check(quern_sampler_create(&sampler));
  check(quern_sampler_set(sampler, QUERN_TEMPERATURE, 0));

  check(quern_context_append_text(context, quern_str(argv[2]), 0));
  for (int left = 32; left > 0; --left) {
    quern_token token;
    size_t count;
    int stopped;
    check(quern_context_sample(context, sampler, 1, &token, &count, &stopped));
    if (stopped) break;

    char bytes[256];
    size_t length;
    check(quern_tokenizer_decode(tokenizer, &token, 1, bytes, sizeof bytes, &length));
    fwrite(bytes, 1, length < sizeof bytes ? length : sizeof bytes, stdout);
    fflush(stdout);
  }
  putchar('\n');

  quern_sampler_release(sampler);
  quern_context_release(context);
  quern_tokenizer_release(tokenizer);
  quern_model_release(model);
  return 0;
}
