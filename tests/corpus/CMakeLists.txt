quern_test(corpus corpus_test.cpp USES quern_corpus)
